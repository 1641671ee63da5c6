"""A model's outputs for rows, as named columns in the user's own labels and units."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from nncli.data.dataset import Rows
from nncli.data.encoders import CategoryEncoder, NumberEncoder, TokensEncoder
from nncli.diagnostics import NncliError
from nncli.inference.saved_model import SavedModel
from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.primitives.elementwise import Mask, Where
from nncli.ir.primitives.reductions import ArgMax
from nncli.ir.subgraphs import Control
from nncli.ir.types import FLOAT, Array, using
from nncli.runtime.runner import Feeds, ShardedRunner, chunk_rows, chunks
from nncli.storage.result_files import check_distinct, flat_columns
from nncli.wording import counted

Columns = dict[str, Array]


@dataclass(frozen=True)
class Reading:
    """A value to compute, and how its rows become columns."""

    name: str
    value: Value
    columns: Callable[[Array], Columns]
    must_be_finite: bool = False
    """A recipe's output must. An expression may show its NaN, as that is how a user finds one."""


def as_computed(name: str, value: Value) -> Reading:
    return Reading(name, value, lambda rows: {name: rows})


def output_readings(saved: SavedModel, probabilities: bool) -> list[Reading]:
    objective = saved.model.objective
    if not objective.outputs:
        raise NncliError("the recipe has no `outputs`", help="name a node: `--output NAME=NODE`")
    readings = []
    for name, value in objective.outputs.items():
        target, encoder = objective.targets.get(name), saved.encoders.get(name)
        if target and isinstance(encoder, CategoryEncoder | TokensEncoder):
            with using(FLOAT, saved.model.dtype):
                readings += _decoded(name, target.prediction, encoder, probabilities)
        elif target and isinstance(encoder, NumberEncoder):
            readings.append(_restored(name, target.prediction, encoder))
        else:
            readings.append(as_computed(name, target.prediction if target else value))
    return [replace(reading, must_be_finite=True) for reading in readings]


def _restored(name: str, prediction: Value, encoder: NumberEncoder) -> Reading:
    return Reading(name, prediction, lambda rows: {name: encoder.inverse_transform(rows)})


def _decoded(
    name: str, logits: Value, encoder: CategoryEncoder | TokensEncoder, every: bool
) -> list[Reading]:
    def by_class(rows: Array) -> Columns:
        found: Columns = {}
        for place, label in enumerate(encoder.labels):  # a field's columns may share a label
            column = f"{name}_probability_{label}"
            found[column] = found.get(column, 0) + rows[..., place]
        return found

    chances = composites.softmax(logits)
    return [
        Reading(name, ops.argmax(logits, -1), lambda rows: {name: np.array(encoder.labels)[rows]}),
        Reading(name, chances, by_class)
        if every
        else Reading(name, ops.reduce_max(chances, -1), lambda rows: {f"{name}_probability": rows}),
    ]


def _deciding_values(output: Value) -> Iterator[Value]:
    """Yield the floats whose NaN `output` would hide: those behind a class, a flag or an `argmax`.

    The search skips what `where` or control flow may discard, as a NaN there can be guarded.
    """
    pending, seen = [(output, not output.type.is_float)], set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        value, decides = item
        inputs = value.node.inputs
        if decides and value.type.is_float:
            yield value
            pending.append((value, False))
        elif decides or isinstance(value.op, ArgMax):
            pending += [(each, True) for each in inputs]
        else:
            is_guard = isinstance(value.op, Where | Mask | Control)
            pending += [(each, False) for each in (inputs[:1] if is_guard else inputs)]


def _hidden_nans(reading: Reading) -> Iterator[Reading]:
    for value in _deciding_values(reading.value):
        nan_if_any = ops.reduce_sum(ops.where(ops.equal(value, value), 0, value))
        yield Reading(reading.name, nan_if_any, lambda _: {}, must_be_finite=True)


def predict(saved: SavedModel, readings: list[Reading], rows: Rows) -> Columns:
    readings = [*readings, *(watch for reading in readings for watch in _hidden_nans(reading))]
    values = [ops.for_each_row(reading.value) for reading in readings]
    feeds = Feeds(saved.runtime(values, len(rows)), chunk_rows(values, len(rows)))
    runner = ShardedRunner(values, feeds)
    group, pieces = feeds.runtime.group, chunks(len(rows), feeds.capacity)
    runner.add_up_rows(rows, pieces)
    gathered = [value.type.zeros(0 if group.rank else len(rows)) for value in values]
    for first in range(0, len(pieces), group.size):
        dealt = pieces[first : first + group.size]
        if is_busy := group.rank < len(dealt):
            runner.run(rows, *dealt[group.rank])
        found = group.gather_object(runner.results if is_busy else [])
        for (indices, start), results in zip(dealt, found, strict=False):
            for whole, part in zip(gathered, results, strict=True):
                whole[start : start + len(indices)] = part[: len(indices)]
    if group.rank:
        return {}
    named: list[tuple[str, Array]] = []
    for reading, whole in zip(readings, gathered, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):  # the check reports these
            own = reading.columns(whole)
        if reading.must_be_finite:
            _check_finite(reading.name, own.values() or [whole], rows)
        named += own.items()
    check_distinct(name for name, _ in named)
    columns = _beside(rows.kept, dict(named))
    if not rows.is_windowed:
        return columns
    as_in_file = rows.source_rows.argsort(kind="stable")  # windows come series by series
    return {name: column[as_in_file] for name, column in columns.items()}


def _check_finite(name: str, arrays: Iterable[Array], rows: Rows) -> None:
    is_faulty = np.zeros(len(rows), bool)
    for array in arrays:
        if array.dtype.kind == "f":
            is_faulty |= ~np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    if len(faulty := np.flatnonzero(is_faulty)):
        first = rows.describe(int(faulty[rows.source_rows[faulty].argmin()]))
        others = f" and {counted(len(faulty) - 1, 'other row')}" if len(faulty) > 1 else ""
        raise NncliError(
            f"the model computes a NaN or an infinity for `{name}` on {first}{others}",
            help="check the inputs there; `--output NAME=NODE` shows any node's values as they are",
        )


def _beside(kept: Mapping[str, Array], columns: Columns) -> Columns:
    """A kept column takes `_actual` until no result, entry of one or other column has its name."""
    if not kept:
        return columns
    results = {*columns, *(name for name, _ in flat_columns(columns))}
    renamed: Columns = {}
    for name, column in kept.items():
        free = name
        while free in results or free in renamed or (free != name and free in kept):
            free += "_actual"
        renamed[free] = column
    return renamed | columns
