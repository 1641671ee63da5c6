"""This module draws samples from a generative model, such as a VAE, a GAN or a diffusion model.

Sample i depends only on the seed, on i and on its condition, down to the last bit. Rounding depends
on the engine and on a batch's size, so neither follows from the number of samples.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nncli.data.dataset import Given, InMemory, Rows
from nncli.data.encoders import CategoryEncoder, ImageEncoder
from nncli.data.encoders.label_index import BLANK_LABEL
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.generation.sample_columns import SampleDecoder
from nncli.inference.outputs import with_kept_columns
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import FLOAT, Array, using
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.samples import likeliest_class
from nncli.runtime.runner import Feeds, Runner, chunk_rows, fields_read
from nncli.sources import large
from nncli.sources.progress import activity, advance
from nncli.sources.source import normalized_name
from nncli.storage.result_files import Columns, check_distinct
from nncli.wording import quoted

FIRST_BATCH = 8
"""Batches double from this size, so that few samples cost little."""
_USUAL_ROWS = 1024  # the engine and the largest batch are chosen for so many
_MAX_ROWS, _MAX_SEED = 10**9, 2**63 - 1


@dataclass(frozen=True)
class Samples:
    """`Samples` holds what was drawn, in the model's units, and the conditions of each row."""

    arrays: Mapping[SampleDecoder, Array]
    conditions: Columns

    def table(self, *, pictures: bool = True) -> Columns:
        """Return the conditions and the samples, in the data's columns and units."""
        chosen = (x for x in self.arrays if pictures or not x.picture_shape)
        named = [column for x in chosen for column in x.columns(self.arrays[x])]
        check_distinct(name for name, _ in named)
        return with_kept_columns(self.conditions, dict(named))

    def pictures(self) -> dict[str, Iterator[Array]]:
        """Return the uint8 pictures of each sample that has any, one by one."""

        def of(decoder: SampleDecoder, rows: Array) -> Iterator[Array]:
            for block in large.blocks(rows):
                yield from decoder.pictures(block)

        return {x.name: of(x, rows) for x, rows in self.arrays.items() if x.picture_shape}


class Sampler:
    """A `Sampler` computes a recipe's `samples`, or else those outputs that need no more data.

    `given` has the values to try in some columns, and `data` has whole rows of conditions. Without
    `data`, a category that is not given takes each of its classes. An ensemble draws from its first
    member, as an average of samples is no sample.
    """

    def __init__(
        self,
        saved: SavedModel,
        given: Mapping[str, Sequence[Any]] | None = None,
        data: Given | Rows | None = None,
    ) -> None:
        self.saved, self._data = saved.first_member, data
        self._choices = {normalized_name(name): own for name, own in (given or {}).items()}
        if given and data is not None:
            raise NncliError("both `given` and `data` set the conditions", help="give one of them")
        for name, classes in _class_columns(self.saved).items():
            self._choices.setdefault(normalized_name(name), classes)
        with using(FLOAT, self.saved.model.dtype):
            values = self._chosen_values()
            self.values = tuple(map(ops.for_each_row, values.values()))
        self.decoders = [SampleDecoder(self.saved, name, x.shape) for name, x in values.items()]
        self._columns = {normalized_name(x): x for x in self._columns_of(fields_read(self.values))}
        for name, own in (given or {}).items():
            if normalized_name(name) not in self._columns:
                advice = suggest(name, self._columns.values())
                raise NncliError(f"the samples do not read a column `{name}`", help=advice)
            if not len(own):
                raise NncliError(f"`{name}` is given no value", help="give it at least one")

    def draw(self, count: int, seed: int | None, report: Report) -> Samples:
        """Return the first `count` samples of `seed`, which defaults to the recipe's."""
        if not 1 <= count <= _MAX_ROWS:
            raise NncliError(f"cannot draw {count:,} samples", help=f"give 1 to {_MAX_ROWS:,}")
        if seed is not None and not 0 <= seed <= _MAX_SEED:
            raise NncliError(f"the seed cannot be {seed}", help=f"give 0 to {_MAX_SEED}")
        runtime = self.saved.runtime(self.values, _USUAL_ROWS)
        feeds = Feeds(
            runtime if seed is None else replace(runtime, seed=seed),
            chunk_rows(self.values, _USUAL_ROWS, runtime.engine.name),
        )
        rows = self._conditions(count, report)
        runner, spools = Runner(self.values, feeds), [large.Spool() for _ in self.values]
        with np.errstate(all="ignore"), activity("sampling"):
            for batch in _batches(count, feeds.capacity):
                first = batch.start
                runner.run(rows, np.arange(first, batch.stop) % max(len(rows), 1), first)
                for decoder, spool, result in zip(
                    self.decoders, spools, runner.results, strict=True
                ):
                    spool.append(_checked(decoder, result[: min(len(batch), count - first)], first))
                if first >= _USUAL_ROWS:
                    advance(first / count)
        kept = {k: large.take(x, large.arange(count) % len(rows)) for k, x in rows.kept.items()}
        return Samples({x: own.array() for x, own in zip(self.decoders, spools, strict=True)}, kept)

    def _chosen_values(self) -> dict[str, Value]:
        model = self.saved.model
        model.require("samples")
        if not model.samples:
            model.require("outputs")
        values = model.samples or dict(model.objective.outputs)
        for name, target in () if model.samples else model.objective.targets.items():
            is_class = target.spec.kind == "category"
            values[name] = likeliest_class(target.prediction) if is_class else target.prediction
        lacking = {name: self._lacking_fields(value) for name, value in values.items()}
        usable = {name: value for name, value in values.items() if not lacking[name]}
        is_random = "seed" in fed_inputs(usable.values(), FeedKind.RUN)
        if len(usable) == len(model.samples) > 0 or (is_random and not model.samples):
            return usable
        for name, fields in lacking.items():
            if fields:
                raise NncliError(
                    f"`{name}` reads the field{'s' * (len(fields) > 1)} {quoted(fields)}, "
                    "so it needs data",
                    help="use `nncli predict`, or set conditions with `--given COLUMN=VALUE` or "
                    "`--data FILE`, or add `samples` that start from noise to the recipe",
                )
        raise NncliError(
            "the recipe has no `samples`, and no output that draws random numbers",
            help="add `samples: {NAME: NODE}`, with a node that starts from `random_normal`",
        )

    def _lacking_fields(self, value: Value) -> list[str]:
        """Return the fields that `value` reads, of which some column has no condition."""
        fields = sorted(fields_read([value])) if self._data is None else []
        columns = {name: map(normalized_name, self._columns_of([name])) for name in fields}
        return [name for name, own in columns.items() if not self._choices.keys() >= set(own)]

    def _columns_of(self, fields: Collection[str]) -> list[str]:
        return [
            x for name, own in self.saved.encoders.items() if name in fields for x in own.columns
        ]

    def _conditions(self, count: int, report: Report) -> Rows:
        """Return the rows that the samples take in turn."""
        if isinstance(data := self._data, Rows):
            return data
        if not self._columns:
            if data is None:
                return Rows.none()
            raise NncliError("the samples read no field, so they take no data", help="remove it")
        if data is None:
            combinations = itertools.product(*(self._choices[key] for key in self._columns))
            cells = zip(*itertools.islice(combinations, count), strict=True)
            data = InMemory(dict(zip(self._columns.values(), map(list, cells), strict=True)))
        fields = fields_read(self.values)
        shown = [x for x in fields if not isinstance(self.saved.encoders[x], ImageEncoder)]
        keep = list({normalized_name(x): x for x in self._columns_of(shown)}.values())
        return self.saved.read(data, fields, report, predicting=True, keep=keep)


def _class_columns(saved: SavedModel) -> dict[str, list[str | None]]:
    """Return the labels of each column of a category field that has one class in a cell."""
    found = {}
    for name, encoder in saved.encoders.items():
        if not isinstance(encoder, CategoryEncoder) or saved.data.fields[name].reads_series:
            continue
        if math.prod(encoder.shape) == len(encoder.columns):
            for column, labels in zip(encoder.columns, itertools.cycle(encoder.classes)):
                found[column] = [None if x == BLANK_LABEL else x for x in labels]
    return found


def _batches(count: int, capacity: int) -> Iterator[range]:
    """Yield the batches that hold `count` rows. The last is whole too, so it may hold more."""
    first = 0
    while first < count:
        yield (batch := range(first, first + min(max(first, FIRST_BATCH), capacity)))
        first = batch.stop


def _checked(decoder: SampleDecoder, rows: Array, first: int) -> Array:
    """Return a copy of `rows`, or name the first that holds a NaN or no class of its field."""
    is_good = (rows >= 0) & (rows < decoder.classes) if decoder.classes else np.isfinite(rows)
    if len(bad := np.flatnonzero(~is_good.reshape(len(rows), -1).all(axis=1))):
        problem = "a NaN or an unknown class" if decoder.classes else "a NaN or an infinity"
        raise NncliError(
            f"the model computes {problem} for `{decoder.name}` in sample {first + bad[0]}",
            help="`nncli predict --output NAME=NODE` shows any node's values as they are",
        )
    return rows.copy()
