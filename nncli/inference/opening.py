"""This module opens a run folder or a model file, be it one model or an ensemble."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nncli.diagnostics import Report
from nncli.inference.ensemble import Ensemble
from nncli.inference.saved_model import SavedModel
from nncli.recipe.field_options import FieldOptions
from nncli.recipe.overrides import NO_OVERRIDES, Overrides
from nncli.recipe.recipe import Recipe, recipe_from_text, without_pretrained_option
from nncli.runtime.engine_choice import check_engine_settings, without_saved_engine
from nncli.storage.model_file import ModelFile
from nncli.storage.run_folder import read_divergence, read_model

_WINDOW_KEYS = ("window", "offset", "pad")


def open_model(path: Path, report: Report, overrides: Overrides = NO_OVERRIDES) -> SavedModel:
    """Open a run folder or a model file, with `--set` and `--with` applied to its recipe."""
    file, _ = read_model(path)
    saved = model_of_file(file, str(path), report, overrides)
    return replace(saved, diverged=read_divergence(path, file))


def model_of_file(
    file: ModelFile, name: str, report: Report, overrides: Overrides = NO_OVERRIDES
) -> SavedModel:
    """Build the model of a file that messages call `name`."""

    @cache
    def read(text: str) -> Recipe:
        recipe = recipe_from_text(text, name, Path(), report, overrides)
        if overrides.sets or overrides.withs:
            check_fields(recipe, recipe_from_text(text, name, Path(), Report()), report)
        recipe = without_saved_engine(recipe)
        check_engine_settings(recipe, report)
        return recipe.with_data_rules(file.data_rules)

    def build(own: ModelFile, fold: int | None) -> SavedModel:
        saved = SavedModel.of(read(own.recipe).for_fold(fold), own.tensors, own.encoders, report)
        return replace(saved, trained_on=own.trained_on)

    if not file.members:
        saved = build(file, None)
    else:
        members = [(build(own, fold), weight) for own, weight, fold in file.members]
        saved = Ensemble.of_members(members)
    calibrations = file.calibrations
    if calibrations and (overrides.sets or overrides.withs):
        trained = recipe_from_text(file.recipe or "", name, Path(), Report())
        calibrations = calibrations if _predicts_as(read(file.recipe), trained) else {}
    return replace(saved, calibrations=calibrations, column_summaries=file.column_summaries)


def _predicts_as(now: Recipe, trained: Recipe) -> bool:
    """Tell whether `--set` and `--with` have left the model and its windows as they were."""

    def settings(recipe: Recipe) -> list[object]:
        fields = recipe.data.fields.values() if recipe.data else ()
        sections = map(recipe.section, ("model", "blocks", "families", "lora", "outputs"))
        return [
            *(field.dump() for field in fields),
            # A `source` says only where the base is.
            *(x and without_pretrained_option(x.plain(), "source") for x in sections),
        ]

    return settings(now) == settings(trained)


def check_fields(now: Recipe, trained: Recipe, report: Report) -> None:
    """Refuse a change to a field's encoding, which the saved encoders would ignore."""
    if not (now.data and trained.data):
        return

    fields = {name: field.dump() for name, field in trained.data.fields.items()}

    def encoding(field: FieldOptions | None) -> dict[str, Any]:
        options = field.dump() if field else {}
        is_pretrained = "tokenizer" in fields.get(options.get("like", ""), options)
        if is_pretrained or (field and field.list_separator):
            options.pop("length", None)
        return {key: x for key, x in options.items() if key not in _WINDOW_KEYS}

    for name in now.data.fields | trained.data.fields:
        if encoding(now.data.fields.get(name)) != encoding(trained.data.fields.get(name)):
            report.error(
                f"the field `{name}` cannot change in a trained model",
                now.data.span("fields", name),
                help="give the data the columns that it had in training, or `load` the model into "
                "a new recipe",
            )
