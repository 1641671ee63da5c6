"""This module leaves out the parts of a saved model that no longer fit, so that the rest runs.

A longer loop or another window may break a loss, or a critic that only the loss reads. That must
not stop a prediction. A mistake in the text of `--set` or `--with` itself always does.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nncli.data.encoders import Encoder, NumberEncoder
from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.ir.graph import Value
from nncli.ir.types import show
from nncli.model.core.reading import section_entries
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.layer_types.plugins import HOW_TO_LOAD
from nncli.model.model import Model, ModelSpec, Part
from nncli.model.objective.objective import Objective
from nncli.recipe.tree import Item
from nncli.sources.mapped_tensors import Tensor


class Misfit(Diagnostic):
    """A `Misfit` is an error that stops only those commands that need its part of the model."""


def raise_other_errors(report: Report) -> None:
    """Raise the report, if it has an error that is not a `Misfit`."""
    if not all(isinstance(each, Misfit) for each in report.errors):
        report.raise_errors()


def usable_part(
    model: Model,
    model_spec: ModelSpec,
    tensors: Mapping[str, Tensor],
    encoders: Mapping[str, Encoder],
    found: Report,
    report: Report,
) -> Model:
    """Return what `tensors` can compute of `model`, and add what was `found` to `report`."""
    recipe, path = model_spec.recipe, model_spec.recipe.path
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
    model = replace(
        model,
        tensors={name: x for name, x in model.tensors.items() if name not in missing},
        expression=partial(_expression, model.expression, missing, errors),
    )
    unusable: list[Part] = ["scores"]
    outputs, samples = (
        section_entries(recipe.section(key), recipe.names, key, Report())
        for key in ("outputs", "samples")
    )
    if len(model.samples) < len(samples) or _reads(model.samples.values(), missing):
        unusable.append("samples")
    if len(model.objective.outputs) < len(outputs):
        unusable.append("targets")
        with suppress(NncliError):
            model = replace(model, objective=_resized(model, model_spec, encoders, outputs))
    values = model.objective.outputs.values()
    if len(values) < len(outputs) or _reads(values, missing):
        unusable += ["outputs", "targets"]
    return model.without(dict.fromkeys(unusable, errors))


def _resized(
    model: Model, model_spec: ModelSpec, encoders: Mapping[str, Encoder], items: Mapping[str, Item]
) -> Objective:
    """Return the outputs, where a target that is a sequence may have another length."""
    objective = Objective({name: model.expression(name, item) for name, item in items.items()})
    for name, value in objective.outputs.items():
        if spec := model_spec.specs.get(name):
            own = encoders[name]
            has_positions = isinstance(own, NumberEncoder) and len(own.offset) > 1
            is_sequence = spec.window_shape or (len(own.columns) == 1 and not has_positions)
            if is_sequence and spec.shape and value.shape:
                spec = replace(spec, shape=(value.shape[0], *spec.shape[1:]))
            objective.targets[name] = model.target(spec, value)
    return objective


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
