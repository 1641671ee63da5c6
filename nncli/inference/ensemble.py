"""An `Ensemble` joins the graphs of several trained models into one that averages their outputs.

It is a `SavedModel`, so predicting, evaluating, generating and exporting treat it like any other.
Its fields, units and labels are those of its first member. A member that encodes a field in another
way, as each fold scales by its own training rows, reads a variant of that field.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from nncli.data.encoders import Encoder, NumberEncoder
from nncli.diagnostics import NncliError
from nncli.inference.saved_model import SavedModel
from nncli.ir import composites, ops
from nncli.ir.graph import Input, Value, inputs_of, rewrite, toposort
from nncli.ir.types import FLOAT, ORIGIN, Origin, Shape, using
from nncli.model.feeds import Feed, FeedKind
from nncli.model.objective.objective import Average, Objective
from nncli.model.objective.probabilities import label_logits_of, logits_of
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.recipe.field_spec import MultiLabelSpec
from nncli.recipe.tree import Item
from nncli.runtime.weights import Weights
from nncli.storage.model_file import member_path

Weighted = Sequence[tuple[SavedModel, float]]
"""Trained models, each with its weight in their average."""


@dataclass(frozen=True)
class Ensemble(SavedModel):
    """An `Ensemble` is the weighted average of its `members`."""

    members: Weighted = ()

    @classmethod
    def of_members(cls, members: Weighted, group: ProcessGroup = SINGLE_PROCESS) -> SavedModel:
        """Join models that read the same columns and predict the same outputs."""
        if unusable := {k: x for own, _ in members for k, x in own.model.unusable.items()}:
            members = [(replace(own, model=own.model.without(unusable)), x) for own, x in members]
        first = members[0][0]
        if len(members) == 1:
            return first
        graph = _JoinedGraph(members)
        tensors, given = {}, {}
        for number, (member, _) in enumerate(members):
            for path, saved in member.weights.saved().items():
                name = member_path(number, path)
                tensors[name], given[name] = replace(member.model.tensors[path], path=name), saved
        weights = Weights.of(tensors, first.model.dtype, given, group)
        model = replace(
            first.model, tensors=tensors, objective=graph.objective(), expression=graph.expression
        )
        data = first.data.with_variants(graph.originals)
        sketches = [*dict.fromkeys(x for member, _ in members for x in member.trained_on or ())]
        return cls(
            first.model_spec, model, weights, graph.encoders, data, sketches, members=members
        )

    @property
    def first_member(self) -> SavedModel:
        return self.members[0][0]

    def by_fold(self) -> list[SavedModel]:
        folds = sorted({member.data.split.fold or 0 for member, _ in self.members})
        if len(folds) == 1:
            return [self]
        return [
            self.of_members([each for each in self.members if each[0].data.split.fold == fold])
            for fold in folds
        ]

    def opener(self) -> Callable[[ProcessGroup], SavedModel]:
        return partial(_open, [(member.opener(), weight) for member, weight in self.members])


def _open(
    openers: Sequence[tuple[Callable[[ProcessGroup], SavedModel], float]], group: ProcessGroup
) -> SavedModel:
    return Ensemble.of_members([(opener(SINGLE_PROCESS), x) for opener, x in openers], group)


@dataclass
class _EnsembleObjective(Objective):
    """An `_EnsembleObjective` lets the members mask an expression, before they are joined."""

    masked: dict[Value, Callable[[], Value]] = field(default_factory=dict)

    def without_blanks(self, value: Value) -> Value:
        return self.masked[value]()


class _JoinedGraph:
    """A `_JoinedGraph` copies the members' values onto the inputs of the ensemble.

    In what follows from a member's outputs, such as its loss, the average takes their place.
    """

    def __init__(self, members: Weighted) -> None:
        self._members = [member for member, _ in members]
        self._shares = np.array([weight for _, weight in members]) / sum(x for _, x in members)
        self._inputs: dict[Feed, Value] = {}
        self._owners: dict[tuple[str, Shape, str], int] = {}
        self._first_with = cache(self._first_with_tensor)
        self._objective = _EnsembleObjective()
        self.encoders: dict[str, Encoder] = dict(self._members[0].encoders)
        self.originals: dict[str, str] = {}
        """The field of which each further one of `encoders` is a variant."""
        self._fields = list(map(self._field_names, range(len(members))))
        self._averages: list[dict[Value, Value]] = [{} for _ in members]
        """For each member, the values that replace its outputs."""

    def objective(self) -> Objective:
        first, joined = self._members[0].model, self._objective
        with using(FLOAT, first.dtype), using(ORIGIN, Origin("outputs")):
            by_output = [self._averaged(name) for name in first.objective.outputs]
            self._averages = [dict(x[number] for x in by_output) for number in self._numbers]
            outputs = first.objective.outputs
            joined.outputs = dict(zip(outputs, self._copy(0, [*outputs.values()]), strict=True))
            for name, target in first.objective.targets.items():
                own = {key: x for key, x in vars(target).items() if isinstance(x, Value)}
                copies: dict[str, Any] = dict(zip(own, self._copy(0, [*own.values()]), strict=True))
                joined.targets[name] = replace(target, **copies)
            objectives = [member.model.objective for member in self._members]
            if first.objective.loss:
                joined.loss = self._score([each.loss for each in objectives if each.loss])
            for name in first.objective.metrics:
                joined.metrics[name] = self._score([each.metrics[name] for each in objectives])
        return joined

    def expression(self, name: str, item: Item) -> Value:
        """Evaluate an expression. One that reads an inner node has a first axis of the members."""
        values = [member.model.expression(name, item) for member in self._members]
        if not self._reads_weights(values[0]):
            values = values[:1]
        elif len({value.shape for value in values}) > 1:
            advice = "read the outputs, or train the run's recipe.yaml, which is its best trial"
            raise NncliError(f"`{name}` has another shape in each member", help=advice)

        def join(own: Sequence[Value]) -> Value:
            copies = [self._copy(number, [value])[0] for number, value in enumerate(own)]
            return ops.stack(copies, 0) if len(copies) > 1 else copies[0]

        pairs = list(zip(self._members, values, strict=False))
        self._objective.masked[joined := join(values)] = lambda: join(
            [member.model.objective.without_blanks(value) for member, value in pairs]
        )
        return joined

    @property
    def _numbers(self) -> range:
        return range(len(self._members))

    def _field_names(self, number: int) -> dict[str, str]:
        """Return the ensemble's name for each field of a member, and add the variants it needs."""
        names = {}
        for name, encoder in self._members[number].encoders.items():
            known = [name, *(x for x, original in self.originals.items() if original == name)]
            found = next((x for x in known if self.encoders[x].encodes_as(encoder)), None)
            if found is None:
                found = f"{name} of member {number}"
                self.encoders[found], self.originals[found] = encoder, name
            names[name] = found
        return names

    def _first_with_tensor(self, number: int, path: str) -> int:
        """Return the first member with the same tensor, so that a frozen encoder runs only once."""
        weights = self._members[number].weights
        key = path, weights.tensors[path].value.shape, weights.digest(path)
        return self._owners.setdefault(key, number)

    def _copy(self, number: int, values: Sequence[Value]) -> tuple[Value, ...]:
        """Return a member's `values`, as the ensemble computes them."""
        inputs = {}
        for value in inputs_of(values):
            kind, name = feed = Feed.of(value)
            if kind is FeedKind.TENSOR:
                feed = Feed(kind, member_path(self._first_with(number, name), name))
            elif kind is FeedKind.FIELD:
                feed = Feed(kind, self._fields[number][feed.field] + name[len(feed.field) :])
            inputs[value] = self._inputs.setdefault(feed, feed.input(value.type))
        return rewrite(values, inputs | self._averages[number])

    def _averaged(self, name: str) -> list[tuple[Value, Value]]:
        """Return each member's value of an output, with the average in that member's units."""
        own = [member.model.objective.outputs[name] for member in self._members]
        target = self._members[0].model.objective.targets.get(name)
        is_labels = target and isinstance(target.spec, MultiLabelSpec)
        if is_category := target and target.spec.kind == "category":
            own = list(map(label_logits_of if is_labels else logits_of, own))
        copies = [self._copy(number, [value])[0] for number, value in enumerate(own)]
        if is_labels:
            yes, no = (self._log_mean([-ops.softplus(x * s) for x in copies]) for s in (-1, 1))
            averages = [yes - no] * len(own)
        elif is_category:
            averages = [self._log_mean(list(map(composites.log_softmax, copies)))] * len(own)
        elif target:
            first, *_ = encoders = [member.encoders[name] for member in self._members]
            shaped = (ops.reshape(value, target.actual.shape) for value in copies)
            mean = self._mean([_converted(*x, first) for x in zip(shaped, encoders, strict=True)])
            averages = [_converted(mean, first, encoder) for encoder in encoders]
        else:
            averages = [(self._mean if own[0].type.is_float else self._vote)(copies)] * len(own)
        return [(x, ops.reshape(mean, x.shape)) for x, mean in zip(own, averages, strict=True)]

    def _mean(self, values: Sequence[Value]) -> Value:
        return reduce(ops.add, map(ops.multiply, values, self._shares.tolist()))

    def _log_mean(self, logs: Sequence[Value]) -> Value:
        """Return the logarithm of the mean of some probabilities, given their logarithms."""
        weighted = [x + math.log(share) for x, share in zip(logs, self._shares, strict=True)]
        return composites.logsumexp(ops.stack(weighted, 0), 0)

    def _vote(self, values: Sequence[Value]) -> Value:
        """Return, for each element, the whole number or flag that the most weight agrees on."""
        stacked = ops.stack(list(values), -1)
        agrees = ops.equal(ops.expand_dims(stacked, -1), ops.expand_dims(stacked, -2))
        votes = ops.reduce_sum(ops.real(agrees) * ops.constant(self._shares), -1)
        is_winner = ops.matches(ops.argmax(votes, -1), len(values))
        return ops.cast(ops.reduce_sum(ops.mask(is_winner, stacked), -1), stacked.type.dtype)

    def _reads_weights(self, value: Value) -> bool:
        """Tell whether a value of the first member depends on more than its outputs and fields."""
        nodes = toposort([value], self._averages[0])
        feeds = (Feed.of(node.outputs[0]) for node in nodes if isinstance(node.op, Input))
        return any(feed.kind is FeedKind.TENSOR for feed in feeds)

    def _score(self, own: Sequence[Average]) -> Average:
        """Return a loss or metric. One that reads inner nodes is the mean over the members."""
        if not self._reads_weights(own[0].total):
            return Average(*self._copy(0, [own[0].total, own[0].weight]))
        copies = (self._copy(number, [x.total, x.weight]) for number, x in enumerate(own))
        return Average(*map(self._mean, zip(*copies, strict=True)))


def _converted(value: Value, source: Encoder, wanted: Encoder) -> Value:
    """Convert a number target from the units of one member's encoder to those of another's."""
    is_numbers = isinstance(source, NumberEncoder) and isinstance(wanted, NumberEncoder)
    if not is_numbers or source == wanted:
        return value
    assert isinstance(source, NumberEncoder) and isinstance(wanted, NumberEncoder)
    offset, scale = source.scaling.arrays(source.shape)
    new_offset, new_scale = wanted.scaling.arrays(wanted.shape)
    return value * ops.constant(scale / new_scale) + ops.constant((offset - new_offset) / new_scale)
