"""This module trains the model of a scikit-learn estimator, and holds it without any file."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nncli.api import recipes
from nncli.api.arguments import supplying, warn
from nncli.api.run import Run
from nncli.data.dataset import InMemory
from nncli.diagnostics import Report
from nncli.inference.opening import model_of_file
from nncli.ir.types import Array
from nncli.recipe.overrides import Overrides
from nncli.recipe.tree import Item
from nncli.storage.model_file import MODEL_FILE, ModelFile


class EstimatorModel:
    """An `EstimatorModel` pickles as the bytes of its model file, which later releases can open."""

    def __init__(self, content: bytes, summary: dict[str, Any]) -> None:
        self.content, self.summary = content, summary
        with TemporaryDirectory(prefix="nncli-") as folder:
            (path := Path(folder, MODEL_FILE)).write_bytes(content)
            file = ModelFile.read(path)
        # In float32, a row's last digits depend on its batch. A base is too large to widen.
        sets = () if "pretrained" in (file.recipe or "") else ("dtype=float64",)
        saved = model_of_file(file, "the model", Report(), Overrides(sets))
        self.encoders, self.run = saved.encoders, Run(path, saved)

    def __reduce__(self) -> tuple[type[EstimatorModel], tuple[bytes, dict[str, Any]]]:
        return EstimatorModel, (self.content, self.summary)

    def predict(self, columns: Mapping[str, Any], probabilities: bool) -> dict[str, Array]:
        rows: Any = InMemory(columns, are_independent=True)  # scikit-learn's tools pick any subset
        return self.run.predict(rows, probabilities=probabilities)

    @classmethod
    def train(
        cls, recipe: Path | Item, overrides: Overrides, columns: Mapping[str, Any]
    ) -> EstimatorModel:
        """Train on `columns`, in a run folder that is removed afterwards."""
        with (
            TemporaryDirectory(prefix="nncli-", ignore_cleanup_errors=True) as folder,
            supplying({"train": columns}, recipe, overrides) as overrides,
        ):
            out = Path(folder, "run")
            summary = recipes.train(recipe, overrides, out=out, html=False, callback=warn)
            content = b"" if "signal" in summary else (out / MODEL_FILE).read_bytes()
        if "signal" in summary:  # training deferred it
            signal.raise_signal(summary["signal"])
            raise KeyboardInterrupt  # a handler let it pass, but there is no model
        return cls(content, {key: x for key, x in summary.items() if key not in ("run", "data")})
