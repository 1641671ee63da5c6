"""This module labels each input of a model's graph with what the runtime must put into it."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from nncli.ir.graph import Input, Value, inputs_of
from nncli.ir.types import Type


class FeedKind(StrEnum):
    """A `FeedKind` says where a graph input's array comes from. Fingerprints hash its text."""

    FIELD = "field"
    """The batch of data."""
    TENSOR = "tensor"
    """The model's parameters and buffers."""
    MAPPED = "mapped"
    """A tensor as its base's file holds it. Only a graph that is about to be compiled has these."""
    RUN = "run"
    """The training run: its seed, step and progress, and each row's index in the batch."""
    INTERNAL = "internal"
    """The graph itself: a loop's argument, or a total over rows from an earlier phase."""


class Feed(NamedTuple):
    """A `Feed` says which array goes into one input of a model's graph."""

    kind: FeedKind
    name: str
    """The key of the array: a tensor's path, a field's name, `FIELD.known` or `FIELD.length`."""

    @classmethod
    def of(cls, value: Value) -> Feed:
        """Return the feed of a value that is a graph input."""
        assert isinstance(value.op, Input)
        kind, colon, name = value.op.label.partition(":")
        return cls(FeedKind(kind), name) if colon else cls(FeedKind.INTERNAL, kind)

    @property
    def field(self) -> str:
        """The name of the field, also for the feed of its mask or its length."""
        return self.name.partition(".")[0]

    def input(self, type: Type) -> Value:
        """Make a graph input that receives this feed."""
        return Input(f"{self.kind}:{self.name}", type)()


def fed_inputs(values: Iterable[Value], kind: FeedKind) -> dict[str, Value]:
    """Return the inputs of one kind that `values` depend on, by the names of their feeds."""
    return {feed.name: x for x in inputs_of(values) if (feed := Feed.of(x)).kind is kind}
