"""This module leaves out the parts of a saved model that no longer fit, so that the rest runs.

A longer loop or another window may break a loss, or a critic that only the loss reads. That must
not stop a prediction. A mistake in the text of `--set` or `--with` itself always does.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.core.reading import section_entries
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.layer_types.plugins import HOW_TO_LOAD
from nncli.model.model import Model, Part
from nncli.recipe.recipe import Recipe
from nncli.recipe.tree import Item
from nncli.sources.mapped_tensors import Tensor


class Misfit(Diagnostic):
    """A `Misfit` is an error that stops only those commands that need its part of the model."""


def raise_other_errors(report: Report) -> None:
    """Raise the report, if it has an error that is not a `Misfit`."""
    if not all(isinstance(each, Misfit) for each in report.errors):
        report.raise_errors()


def usable_part(
    model: Model, recipe: Recipe, tensors: Mapping[str, Tensor], found: Report, report: Report
) -> Model:
    """Return what `tensors` can compute of `model`, and add what was `found` to `report`."""
    path = recipe.path
    if unknown := ", ".join(sorted(model.catalogue.unknown_types)):
        message = f"{path} has layers of a type that is not built in: `{unknown}`"
        raise NncliError(message, help=f"a saved model holds no code, so {HOW_TO_LOAD}")
    errors: list[Diagnostic] = []
    for each in found.diagnostics:
        is_local = each.severity == "error" and each.span in model.failed_at
        if is_local and each.span and each.span.file == path:
            errors.append(each := Misfit(**vars(each)))
        report.add(each)
    missing = set()
    for name, tensor in model.tensors.items():
        if name not in tensors or tensors[name].shape != tensor.value.shape:
            message = f"{path} has no `{name}` of shape {show(tensor.value.shape)}"
            advice = "a trained model's layers cannot change: `load` it into a new recipe"
            errors.append(Misfit(message, help=advice))
            report.add(errors[-1])
            missing.add(name)
    raise_other_errors(report)
    if not errors:
        return model
    unusable: dict[Part, Sequence[Diagnostic]] = {"scores": errors}
    built: dict[Part, dict[str, Value]] = {
        "outputs": model.objective.outputs,
        "samples": model.samples,
    }
    for part, values in built.items():
        written = section_entries(recipe.section(part), recipe.names, part, Report())
        if len(values) < len(written) or _reads(values.values(), missing):
            unusable[part] = errors
    return replace(
        model.without(unusable),
        tensors={name: x for name, x in model.tensors.items() if name not in missing},
        expression=partial(_expression, model.expression, missing, errors),
    )


def _reads(values: Iterable[Value], tensors: Collection[str]) -> bool:
    return not fed_inputs(values, FeedKind.TENSOR).keys().isdisjoint(tensors)


def _expression(
    build: Callable[[str, Item], Value],
    missing: Collection[str],
    errors: Sequence[Diagnostic],
    name: str,
    item: Item,
) -> Value:
    """Build an expression, or raise `errors` if it reads something that does not fit."""
    try:
        if not _reads([value := build(name, item)], missing):
            return value
    except NncliError as error:
        if error.diagnostics:  # a node that failed earlier gives none
            raise
    raise NncliError.of(errors)
