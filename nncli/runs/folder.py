"""The run folder."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError
from nncli.runs.model_file import MODEL_FILE, ModelFile
from nncli.runs.tensor_files import write_whole

_RECIPE, _METRICS, _SUMMARY = "recipe.yaml", "metrics.jsonl", "summary.json"


def to_json(data: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN or infinity: they become null."""

    def finite(each: Any) -> Any:
        if isinstance(each, Mapping):
            return {key: finite(value) for key, value in each.items()}
        if isinstance(each, list | tuple):
            return list(map(finite, each))
        return None if isinstance(each, float) and not math.isfinite(each) else each

    return json.dumps(finite(data), indent=indent)


def read_model(run: Path) -> tuple[ModelFile, str]:
    """With its recipe. Here and below, `run` is a run folder or a model file."""
    if not (run / MODEL_FILE if run.is_dir() else run).is_file() or run.suffix == ".yaml":
        raise NncliError(
            f"{run} is no trained run",
            help=f"give the folder that `nncli train` made, or its {MODEL_FILE}",
        )
    file = ModelFile.read(run)
    if file.recipe is None:
        raise NncliError(f"{run} holds no recipe", help="name it under `load` in a recipe")
    return file, file.recipe


def read_recipe_text(run: Path) -> str:
    """The model's own copy comes first, as people edit `recipe.yaml` to train it again."""
    if (run / _RECIPE).is_file() and not (run / MODEL_FILE).exists():
        return (run / _RECIPE).read_text(encoding="utf-8", errors="replace")
    return read_model(run)[1]


def read_summary(run: Path) -> dict[str, Any]:
    """Empty if there is none."""
    path = (run.parent if run.name == MODEL_FILE else run) / _SUMMARY
    if not path.is_file():
        return {}
    with suppress(ValueError):
        if isinstance(summary := json.loads(path.read_bytes()), dict):
            return summary
    raise NncliError(f"{path} is damaged", help="copy it again, or remove it")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_FILE

    @classmethod
    def create(cls, path: Path | None, name: str, recipe: str) -> RunFolder:
        """Without a path: `runs/NAME`, or else the first free one of `runs/NAME-2` and so on."""
        numbered = (Path("runs", f"{name}-{number}") for number in itertools.count(2))
        for candidate in [path] if path else itertools.chain([Path("runs", name)], numbered):
            if (path or not candidate.exists()) and cls(candidate)._claim(recipe):
                return cls(candidate)
        raise NncliError(f"{path} holds a run already", help="give `--out` a new folder")

    def _claim(self, recipe: str) -> bool:
        self.path.mkdir(parents=True, exist_ok=True)
        if any((self.path / name).exists() for name in (MODEL_FILE, _METRICS, _SUMMARY)):
            return False
        with suppress(FileExistsError), (self.path / _RECIPE).open("x", encoding="utf-8") as file:
            file.write(recipe)
            (self.path / _METRICS).touch()
            return True
        return False

    def log(self, record: Mapping[str, Any]) -> None:
        with (self.path / _METRICS).open("a", encoding="utf-8") as file:
            file.write(to_json(record) + "\n")

    def summarise(self, summary: Mapping[str, Any]) -> None:
        write_whole(self.path / _SUMMARY, (to_json(summary, indent=2) + "\n").encode())

    def release_if_unused(self) -> None:
        """After a failure that left nothing of worth, let the same command use the folder again."""
        if not self.model.exists() and not (self.path / _METRICS).stat().st_size:
            for name in (_RECIPE, _METRICS):
                (self.path / name).unlink()
            with suppress(OSError):  # it may hold the user's own files
                self.path.rmdir()
