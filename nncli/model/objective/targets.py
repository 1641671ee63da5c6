"""A target is a field that an output predicts. This module gives each its default loss.

A `tokens` target ends at its first `<pad>`, or at the length of the input that it tags. One with
a pretrained tokenizer is a language model's, in which each position predicts the next token.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.core.scope import Scope
from nncli.model.objective.probabilities import label_logits_of, logits_of
from nncli.model.objective.weighting import class_weights
from nncli.recipe.field_spec import (
    FieldSpec,
    ListSpec,
    MaskSpec,
    MultiLabelSpec,
    TokensSpec,
    predicts_next,
)

_IMPOSSIBLE = -1e9  # as a logit; -inf would look like a failure


@dataclass(frozen=True)
class Target:
    """A `Target` pairs an output with the field that it predicts, and has its default loss."""

    spec: FieldSpec
    """The field's spec. That of `labels` has the kind `category`, as its loss is a log loss."""
    prediction: Value
    """The logits of a category or of labels, or the normalised numbers in the field's shape."""
    actual: Value
    known: Value | None
    """The mask of the elements that are scored, if some are blanks or padding."""
    losses: Value
    weights: Value | None
    """The weight of each of the `losses`, from the mask and `balance`."""
    positions: Value | None = None
    """For a list that is aligned with an input, the mask of the positions that it has."""

    @classmethod
    def of(cls, scope: Scope, name: str, output: Value) -> Target:
        """Check the output against the field `name`, and compute each element's default loss."""
        target = cls._of_elements(scope, name, output)
        if not (isinstance(spec := target.spec, ListSpec) and target.known):
            return target
        target = replace(target, losses=ops.mask(target.known, target.losses))
        if (other := spec.aligned_with) is None:
            return target
        if "starts" in scope.state.fields[other].members:
            return replace(target, positions=scope.read(f"{other}.starts", None) > 0)
        length = scope.read(f"{other}.length", None)
        return replace(target, positions=ops.arange(target.actual.shape[0]) < length)

    @classmethod
    def _of_elements(cls, scope: Scope, name: str, output: Value) -> Target:
        actual, spec = scope.value_of(scope.state.fields[name]), scope.state.specs[name]
        known = scope.read(f"{name}.known", None) if spec.masked else None
        if spec.kind == "category" and not scope.state.is_format_1:
            output = logits_of(output)
        weights = ops.real(known) if known else None
        if isinstance(spec, MultiLabelSpec):
            if output.shape != actual.shape:
                raise ShapeError(
                    f"the labels `{name}` need logits of shape {show(actual.shape)}, "
                    f"but got {show(output.shape)}",
                    help=f"end with a layer of `units: ${name}.classes`",
                )
            logits = ops.real(label_logits_of(output))
            losses = composites.binary_cross_entropy(logits, actual)
            return cls(replace(spec, kind="category"), logits, actual, known, losses, weights)
        if spec.kind == "number":
            prediction = ops.reshape(composites.paired(output, actual)[0], actual.shape)
            losses = composites.mse(prediction, actual)
            return cls(spec, prediction, actual, known, losses, weights)
        classes = spec.classes or 0
        if predicts_next(spec) and output.shape:  # a model's table may have unused rows
            classes = max(classes, output.shape[-1])
        if output.shape != (wanted := (*actual.shape, classes)):
            kind, key = ("mask", "filters") if isinstance(spec, MaskSpec) else ("category", "units")
            advice = f"end with a layer of `{key}: ${spec.name}.classes`"
            if kind == "category" and output.shape[-1:] == (classes,) and not spec.aligned_with:
                advice = (
                    "for a tag at each word, add `aligned_with: FIELD` to the field"
                    if len(output.shape) > 1
                    else "for several labels a row, give the field `type: labels`"
                ) + f"; otherwise give the output the shape {show(wanted)}"
            raise ShapeError(
                f"the {kind} `{spec.name}` needs logits of shape {show(wanted)}, "
                f"but got {show(output.shape)}",
                help=advice,
            )
        if balance := class_weights(spec, actual):
            weights = balance * weights if weights else balance
        logits = ops.real(output)
        if known and predicts_next(spec):
            actual = scope.read(f"{name}.next", None)
            losses = ops.mask(known, composites.cross_entropy(logits, actual))
            return cls(spec, logits, actual, known, losses, weights)
        losses = composites.cross_entropy(logits, actual)
        if isinstance(spec, TokensSpec) and spec.learns_end:
            logits = _ended_by_itself(logits)
        elif isinstance(spec, TokensSpec) and spec.aligned_with:
            logits = _ended_at(logits, scope.read(f"{spec.aligned_with}.length", None))
        return cls(spec, logits, actual, known, losses, weights)

    @property
    def metrics(self) -> list[str]:
        """The names of the built-in metrics that suit the target."""
        if self.spec.kind == "number":
            return ["rmse", "mae", "r2"]
        if predicts_next(self.spec):
            return ["perplexity", "accuracy"]
        if isinstance(self.spec, MaskSpec):
            return ["iou", "accuracy", "f1", *(f"iou_{label}" for label in self.spec.labels)]
        if isinstance(self.spec, MultiLabelSpec):
            return ["micro_f1", "f1", "accuracy"]
        entities = ["entity_f1"] if self.spec.marks_spans else []
        return [*entities, "accuracy", "f1", *(["auc"] if self.spec.classes == 2 else [])]


def with_end(spec: FieldSpec, known: Value) -> Value:
    """Return the mask of positions to score: the tokens, and the first `<pad>` if it is learned."""
    if not (isinstance(spec, TokensSpec) and spec.learns_end):
        return known
    first = ops.slice_axis(known, -1, slice(1))
    has_padded_rows = spec.window_shape and spec.padded_axis == 0
    if not (spec.skips_blanks or has_padded_rows):
        first = ops.full(first.type, 1)
    return ops.slice_axis(ops.concat([first, known]), -1, slice(-1))


def _ended_by_itself(logits: Value) -> Value:
    """Make `<pad>` certain at every position after the first where it is the likeliest."""
    is_pad = ops.real(ops.equal(ops.argmax(logits, -1), 0))
    return _padded(logits, ops.cumsum(is_pad, -1) > is_pad)


def _ended_at(logits: Value, length: Value) -> Value:
    """Rule `<pad>` out at the first `length` positions, and make it certain at the others."""
    positions, classes = logits.shape[-2:]
    tags = ops.where(ops.equal(ops.arange(classes), 0), _IMPOSSIBLE, logits)
    return _padded(tags, ops.arange(positions) >= length)


def _padded(logits: Value, is_over: Value) -> Value:
    """Return the logits, with `<pad>` certain at the positions where `is_over` is true."""
    only_pad = ops.constant(np.where(np.arange(logits.shape[-1]) == 0, 0, _IMPOSSIBLE))
    return ops.where(ops.expand_dims(is_over, -1), only_pad, logits)
