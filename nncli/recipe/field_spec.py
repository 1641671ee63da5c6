"""This module defines `FieldSpec`, which the data package fills in and the model builder reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from nncli.unknown import UNKNOWN


@dataclass(frozen=True)
class FieldSpec:
    """A `FieldSpec` describes the tensor that a field gives the model."""

    name: str
    kind: Literal["number", "category"]
    """Real numbers (`features`, `image` and `labels` too), or class indices (`tokens`, `mask`)."""
    shape: tuple[int, ...] | None
    """One row's shape. Without data a size may be `UNKNOWN`, and None means an unknown rank."""
    classes: int | None = None
    class_weights: tuple[float, ...] | None = None
    """With `balance`, each class's weight in the loss."""
    masked: bool = False
    """Whether the data also gives `NAME.known`, which is false at a target's blanks and padding."""
    padded: bool = False
    """Whether the data also gives `NAME.length`: how much of `padded_axis` is not padding."""
    padded_axis: int = 0
    """`NAME.length` has the shape of the axes before it: a window of texts has a length each."""
    window_shape: tuple[int, ...] = ()
    """The axis that a window or list puts first in `shape`. It is known when the rest is not."""
    unseen: tuple[int, ...] = ()
    """The class indices that no training row has, which stand for the average of the others."""
    label_counts: tuple[tuple[float, ...], ...] | None = None
    """Each class's weight in that average. There is one tuple for each list of labels."""
    parts: tuple[FieldSpec, ...] = ()
    """Further tensors of the same columns, such as `NAME.quantiles`."""
    aligned_with: str | None = None
    """The field whose pixels, words or elements this one has a value for."""
    marks_spans: bool = False
    """Whether the classes may be tags of entities, such as `B-PER`."""

    def of_rank(self, rank: int) -> FieldSpec:
        """Return the spec with a guess that a row of the source has `rank` axes."""
        spec = replace(self, shape=self.window_shape + (UNKNOWN,) * rank)
        if self.window_shape or not rank:
            return spec
        return replace(spec, padded=True, marks_spans=self.kind == "category")  # it may be lists


@dataclass(frozen=True)
class StandardisedImageSpec(FieldSpec):
    """The spec of an `image` field whose `preprocessor` standardises each channel of 0..1."""

    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()


@dataclass(frozen=True)
class ListSpec(FieldSpec):
    """The spec of a `number` or `category` field that pads lists along its first axis."""


@dataclass(frozen=True)
class MultiLabelSpec(FieldSpec):
    """The spec of a `labels` field, whose last axis has a 0 or a 1 for each of `classes`."""


@dataclass(frozen=True)
class MaskSpec(FieldSpec):
    """The spec of a `mask` field. `NAME.known` is false at its ignored pixels."""

    labels: tuple[str, ...] = ()
    """The classes' names, each of which has a metric."""


@dataclass(frozen=True)
class TokensSpec(FieldSpec):
    """The spec of a `tokens` field. As a target, it learns its end or takes it from an input."""

    learns_end: bool = False
    """Whether the first position of padding is scored, as the token that ends the text."""
    skips_blanks: bool = False
    """Whether a blank cell is a missing text, and not an empty one."""


@dataclass(frozen=True)
class TokenizerSpec(FieldSpec):
    """The spec of a `tokens` field with a pretrained tokenizer, which has `classes` ids."""

    pad_id: int = 0
    predicts_next: bool = False
    """Whether it is a language model's target. `NAME.next` is then scored where `NAME.known` is."""


def predicts_next(spec: FieldSpec) -> bool:
    """Return whether a field is the target of a language model."""
    return isinstance(spec, TokenizerSpec) and spec.predicts_next
