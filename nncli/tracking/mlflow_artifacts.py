"""This module chooses the files of a run that MLflow gets: the model, its recipe and the report."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.storage.model_file import MODEL_FILE, ModelFile
from nncli.storage.run_folder import RECIPE_FILE, REPORT_FILE, is_foreign
from nncli.tracking.redaction import redacted_recipe, redacted_report

_MODEL_FOLDER = "model"


def artifacts(run: Path, drafts: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file to upload, and its folder in MLflow. Changed copies are made in `drafts`."""

    def draft(name: str, text: str) -> Path:
        (drafts / name).write_text(text, encoding="utf-8", newline="\n")
        return drafts / name

    model, recipe = _redacted_model(run / MODEL_FILE, drafts / MODEL_FILE)
    yield model, _MODEL_FOLDER
    # It names no requirements, as MLflow would look for `nncli` in a package index.
    flavor = {
        "loader_module": "nncli.api.pyfunc",
        "data": MODEL_FILE,
        "python_version": platform.python_version(),
    }
    yield draft("MLmodel", dump_yaml({"flavors": {"python_function": flavor}})), _MODEL_FOLDER
    yield draft(RECIPE_FILE, recipe), None
    if (report := run / REPORT_FILE).exists() and not is_foreign(report):
        yield draft(REPORT_FILE, redacted_report(report.read_text(encoding="utf-8"), recipe)), None


def _redacted_model(path: Path, draft: Path) -> tuple[Path, str]:
    """Return a model file whose recipes hold no secret, and its recipe."""

    def redacted(file: ModelFile) -> ModelFile:
        members = [member._replace(file=redacted(member.file)) for member in file.members]
        return replace(file, recipe=redacted_recipe(file.recipe or ""), members=members)

    def recipes(file: ModelFile) -> list[str | None]:
        return [file.recipe, *(member.file.recipe for member in file.members)]

    safe = redacted(saved := ModelFile.read(path))
    if is_changed := recipes(safe) != recipes(saved):
        safe.write(draft)
    return draft if is_changed else path, safe.recipe or ""
