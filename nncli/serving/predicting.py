"""A `BatchPredictor` answers the requests that have arrived together, in few calls of the model.

An answer never depends on the other requests. They share a call only if the encoders and the model
treat each row alone, and only if that call has nothing to report. Otherwise they are divided, down
to single requests, so every error and warning comes from a request on its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from nncli.data.encoders import Encoder, FeaturesEncoder, ImageEncoder
from nncli.data.encoders.number_block import MOST_ROWS
from nncli.data.rows import Rows
from nncli.diagnostics import NncliError
from nncli.inference.calibrating import calibrated_targets
from nncli.inference.intervals import Intervals
from nncli.inference.outputs import OutputDecoder, OutputOptions
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.runtime.runner import Feeds, chunk_rows
from nncli.runtime.sharded import ShardedRunner
from nncli.serving.cells import RequestCells
from nncli.serving.inputs import input_columns
from nncli.serving.limits import RequestLimits
from nncli.serving.pictures import check_pixels
from nncli.serving.reading import RequestReader, RequestSource, request_origin
from nncli.serving.usual_rows import UsualRows
from nncli.storage.result_files import Columns

_CAPACITY = 64  # rows; one program serves every batch, so its size cannot change the rounding
_LIFETIME_ROWS = 10**9  # for choosing the engine
_PARTS = 4  # into which a batch is divided


class Params(NamedTuple):
    """`Params` are the options of `predict` that a request may give."""

    probabilities: bool = False
    interval: float | None = None


class Answer(NamedTuple):
    """An `Answer` has the columns of `predict` for one request."""

    columns: Columns
    warnings: Sequence[str]
    rows: Rows
    indices: Array
    """The request's own rows in `rows`."""


@dataclass(eq=False)
class Prediction:
    """A `Prediction` is one request. `render` turns its answer into the body of the response."""

    cells: RequestCells
    params: Params
    render: Callable[[Answer], bytes]
    usual: Array | None = None
    """The cells as `UsualRows` has parsed them, if it could."""


Outcome = tuple[Prediction, bytes | Exception]


class BatchPredictor:
    """A `BatchPredictor` compiles its programs when it is made. One thread at a time may use it."""

    def __init__(self, saved: SavedModel, limits: RequestLimits) -> None:
        self.saved, self._limits = saved, limits
        plain = OutputDecoder(saved, OutputOptions())
        self._decoders = {False: plain, True: OutputDecoder(saved, OutputOptions((), True))}
        fields = {*plain.fields, *map(saved.data.original, plain.fields)}
        self.encoders = {name: x for name, x in saved.encoders.items() if name in fields}
        self.is_series = self._reader().needs_series(self.encoders)
        self.columns = input_columns(saved, fields, self.is_series)
        self._by_name = {column.name: column for column in self.columns}
        self._treats_rows_alone = not (self.is_series or _reads_positions(plain.values))
        table = self.encoders, self._by_name, saved.data, saved.recipe.dtype
        self._usual = None if self.is_series else UsualRows.of(*table)
        self._others = {
            name: x for name, x in self.encoders.items() if not isinstance(x, FeaturesEncoder)
        }

        self.highest_interval: float | None = None
        """The highest level that the calibration allows, if there is one."""
        if names := saved.calibrations.keys() & calibrated_targets(saved):
            count = min(min(saved.calibrations[name].counts) for name in names)
            self.highest_interval = int(1e6 * (1 - 2 / (count + 1))) / 1e6 or None

        self._programs = dict.fromkeys(self._decoders, self._compiled(plain.values))
        if self.blank_answer(Params(True)).keys() != self.blank_answer(Params()).keys():
            self._programs[True] = self._compiled(self._decoders[True].values)
        else:
            self._decoders[True] = plain

    def _reader(self) -> RequestReader:
        saved = self.saved
        return RequestReader(saved.data, saved.model.objective.targets, saved.recipe.dtype, True)

    def _compiled(self, values: tuple[Value, ...]) -> ShardedRunner:
        capacity = chunk_rows(values, _CAPACITY, self.saved.recipe.engine)
        program = ShardedRunner(values, Feeds(self.saved.runtime(values, _LIFETIME_ROWS), capacity))
        with suppress(NncliError):  # an index may be out of range for such a row
            program.compute(self._zeros(values))
        return program

    def _zeros(self, values: Sequence[Value]) -> Rows:
        """Return one encoded row of zeros, whose texts have one token and pictures one pixel."""
        arrays = {name: x.type.zeros(1) for name, x in fed_inputs(values, FeedKind.FIELD).items()}
        arrays |= {name: np.ones_like(x) for name, x in arrays.items() if name.endswith(".length")}
        for name in (key for key, x in self.encoders.items() if isinstance(x, ImageEncoder)):
            arrays[f"{name}.own_size"] = np.ones((1, 2), int)
            arrays[f"{name}.file"] = np.full(1, "", object)
        return Rows(arrays, request_origin(1), np.arange(1))

    def blank_answer(self, params: Params) -> Columns:
        """Return a row of results that has the names, types and shapes of any, but no meaning."""
        decoder = self._decoders[params.probabilities]
        arrays = [value.type.zeros(1) for value in decoder.values]
        return self._decoded(arrays, self._zeros(decoder.values), params)

    def _decoded(self, arrays: Sequence[Array], rows: Rows, params: Params) -> Columns:
        if self.is_series:  # its results are fewer than its rows
            rows.kept = {"row": rows.source_rows}
        level = params.interval
        intervals = None if level is None else Intervals(level, self.saved.calibrations)
        return self._decoders[params.probabilities].decode(arrays, rows, intervals)

    def answer(self, requests: Sequence[Prediction]) -> Iterator[list[Outcome]]:
        """Yield the outcomes of the requests, some at a time as they are known."""
        batches: list[list[Prediction]] = []
        growing: dict[tuple[Params, bool], tuple[list[Prediction], int]] = {}
        for request in requests:
            request.usual = self._usual.parsed(request.cells) if self._usual else None
            kind = request.params, request.usual is None
            batch, rows = growing.get(kind, ([], MOST_ROWS))
            can_share = self._treats_rows_alone and request.cells.can_share
            if not can_share or rows + request.cells.count > MOST_ROWS:
                batches.append(batch := [])
                rows = 0
            batch.append(request)
            if can_share:
                growing[kind] = batch, rows + request.cells.count
        for batch in batches:
            yield from self._divided(batch)

    def _divided(self, batch: Sequence[Prediction]) -> Iterator[list[Outcome]]:
        try:
            outcomes = self._together(batch)
        except Exception as error:
            outcomes = [] if batch[1:] else [(batch[0], error)]
        if outcomes:
            yield outcomes
            return
        is_unusual = self._usual and batch[0].usual is None  # then many have something to report
        size = 1 if is_unusual else -(-len(batch) // _PARTS)
        for start in range(0, len(batch), size):
            yield from self._divided(batch[start : start + size])

    def _together(self, batch: Sequence[Prediction]) -> list[Outcome]:
        """Return an outcome for each request, or none if they share a warning."""
        cells, params = [x.cells for x in batch], batch[0].params
        if self._usual and (usual := [x.usual for x in batch if x.usual is not None]):
            rows, warnings = self._read(cells, self._others)
            rows = rows.with_fields(self._usual.encoded(np.concatenate(usual)))
        else:
            rows, warnings = self._read(cells, self.encoders)
        if warnings and batch[1:]:
            return []
        columns = self._decoded(self._programs[params.probabilities].compute(rows), rows, params)
        ends = [*accumulate((each.count for each in cells[:-1]), initial=0), len(rows)]
        outcomes: list[Outcome] = []
        for request, (start, stop) in zip(batch, pairwise(ends), strict=True):
            own = {name: column[start:stop] for name, column in columns.items()}
            answer = Answer(own, warnings, rows, np.arange(start, stop))
            outcomes.append((request, request.render(answer)))
        return outcomes

    def _read(
        self, cells: Sequence[RequestCells], encoders: Mapping[str, Encoder]
    ) -> tuple[Rows, list[str]]:
        """Return the rows of some fields, and the warnings."""
        if not encoders:
            count = sum(each.count for each in cells)
            return Rows({}, request_origin(count), np.arange(count)), []
        for each in cells:
            check_pixels(each, self.columns, self._limits.megapixels)
        source, reader = RequestSource(cells, self._by_name, self.saved.data), self._reader()
        rows = reader.read(source, encoders, sort=False)
        reader.report.raise_errors()
        return rows, [each.message for each in reader.report.diagnostics]


def _reads_positions(values: Sequence[Value]) -> bool:
    """Tell whether a row's result depends on its position, as a random draw does."""
    return any(x.type.batched for x in fed_inputs(values, FeedKind.RUN).values())
