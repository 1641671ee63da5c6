"""MLflow imports this module to load a logged model. Its name is stored, so it must not change."""

from typing import Any

from nncli.api.library import Run, load
from nncli.data.dataset import InMemory


class PyfuncModel:
    """A `PyfuncModel` predicts as `Run.predict` does, and returns a pandas frame."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def get_raw_model(self) -> Run:
        return self._run

    def predict(self, data: Any) -> Any:
        import pandas

        rows: Any = InMemory(data, folder=None)  # MLflow may serve it, so nothing may name a file
        columns = self._run.predict(rows)
        return pandas.DataFrame(
            {name: x if x.ndim == 1 else x.tolist() for name, x in columns.items()},
            index=data.index if _has_same_rows(data, columns) else None,
        )


def _has_same_rows(data: Any, columns: dict[str, Any]) -> bool:
    """Tell whether `data` is a pandas frame with a row for each result. Windows give fewer."""
    return hasattr(data, "iloc") and all(len(x) == len(data) for x in columns.values())


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(load(path))
