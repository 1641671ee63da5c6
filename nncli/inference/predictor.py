"""A `Predictor` keeps a trained model's compiled programs, so only a first call compiles.

Predicting, evaluating and generating all run the model through it.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from nncli.data.dataset import Given
from nncli.data.rows import Rows
from nncli.diagnostics import Report
from nncli.engine.program import Engine
from nncli.inference.evaluator import Evaluator, Scores
from nncli.inference.outputs import OutputDecoder, OutputOptions, named_values
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.runtime.precomputed import PrecomputedCache
from nncli.runtime.runner import Feeds, RowSource, Runtime, chunk_rows
from nncli.runtime.sharded import ShardedRunner
from nncli.sources import large
from nncli.sources.progress import activity
from nncli.storage.result_files import Columns

_MAX_PROGRAMS = 32  # one set of outputs needs up to 11, for capacities from 1 to 1,024
_MAX_ROW_COUNTS = 1024
_MOST_BYTES_IN_MEMORY = 1 << 27


class Predictor:
    """A `Predictor` runs a saved model, and caches its programs by outputs and capacity.

    Capacities are powers of two, so a few programs serve every number of rows. Results are new
    arrays. Any thread may call any method: the programs run one at a time, under `lock`.
    """

    def __init__(self, saved: SavedModel) -> None:
        self.saved, self.lock = saved, threading.RLock()
        self.calibrations, self.column_summaries = saved.calibrations, saved.column_summaries
        """An older file lacks these, and gets them from the run's data on first use."""
        self._decoders = lru_cache(_MAX_PROGRAMS)(partial(OutputDecoder, saved))
        self._evaluators = lru_cache(_MAX_PROGRAMS)(partial(_evaluator, saved))
        self._programs = lru_cache(_MAX_PROGRAMS)(_compile)
        self._capacities = lru_cache(_MAX_PROGRAMS)(chunk_rows)
        self._runtimes = lru_cache(_MAX_ROW_COUNTS)(saved.runtime)

    def __reduce__(self) -> tuple[type[Predictor], tuple[SavedModel]]:
        """A copy or a pickle holds only the model, and compiles its own programs."""
        return Predictor, (self.saved,)

    def decoder(self, options: OutputOptions) -> OutputDecoder:
        with self.lock:  # building an expression changes the model's builder
            return self._decoders(options._replace(intervals=None))

    def evaluator(self, sums: Sequence[str]) -> Evaluator:
        """Return the evaluator that also adds up `sums`, each a `NAME=EXPRESSION`."""
        with self.lock:
            return self._evaluators(tuple(sums))

    def encode(
        self, data: Given, options: OutputOptions, report: Report, keep: Sequence[str] = ()
    ) -> Rows:
        """Read the rows for `predict`. The columns in `keep` are copied into its result."""
        fields = self.decoder(options).fields
        return self.saved.read(data, fields, report, predicting=True, keep=keep)

    def predict(self, rows: Rows, options: OutputOptions) -> Columns:
        """Run the model on `rows` and decode its outputs. Only rank 0 gets columns."""
        decoder = self.decoder(options)
        size = len(rows) * sum(value.type.nbytes for value in decoder.values)
        is_large = large.is_long(len(rows)) or size > _MOST_BYTES_IN_MEMORY
        arrays = (self._compute_to_disk if is_large else self.compute)(decoder.values, rows)
        if self.saved.weights.group.rank:
            return {}
        return decoder.decode(arrays, rows, options.intervals)

    def evaluate(
        self, rows: Rows, sums: Sequence[str] = (), precomputed: PrecomputedCache | None = None
    ) -> Scores:
        """Score `rows`, and add up `sums` over them. A failed prediction is an error."""
        with self.lock, np.errstate(all="ignore"):
            evaluator = self.evaluator(sums)
            outputs = evaluator.outputs
            if precomputed:
                outputs, rows = precomputed.looked_up(outputs, rows, self.saved.weights)
            evaluator.runner = self._program(outputs, len(rows))
            return Scores(len(rows), evaluator.checked(rows), evaluator.extra_sums)

    def compute(
        self,
        values: tuple[Value, ...],
        rows: RowSource,
        *,
        seed: int | None = None,
        call: int = 0,
        calls: int = 1,
    ) -> list[Array]:
        """Return each of the batched `values` for all `rows`.

        A rollout tells that this is call number `call` of `calls`. Each then gets other random
        draws, from `seed` or the recipe's, and the engine is chosen for all of them together.
        """
        with self.lock, np.errstate(all="ignore"):  # the callers check for NaN
            program = self._program(values, len(rows), calls, seed)
            program.feeds.step[0] = -1 - call  # training's steps count up from 0
            return program.compute(rows)

    def _compute_to_disk(self, values: tuple[Value, ...], rows: RowSource) -> list[Array]:
        spools = [large.Spool() for _ in values]
        with self.lock, np.errstate(all="ignore"), activity("predicting"):
            program = self._program(values, len(rows))
            program.feeds.step[0] = -1
            for _, results in program.computed(rows):
                for spool, result in zip(spools, results, strict=True):
                    spool.append(result.copy())
        return [spool.array() for spool in spools if spool.rows]

    def engine(self, values: tuple[Value, ...], rows: int) -> Engine:
        """Return the engine that computes `values` for `rows` rows."""
        return self._runtimes(values, rows).engine

    def capacity(self, values: tuple[Value, ...], rows: int, calls: int = 1) -> int:
        """Return the size of the chunks in which `values` are computed for `rows` rows."""
        engine = self.engine(values, rows * calls)
        return self._capacities(values, 1 << (rows - 1).bit_length(), engine.name)

    def _program(
        self, values: tuple[Value, ...], rows: int, calls: int = 1, seed: int | None = None
    ) -> ShardedRunner:
        runtime = self._runtimes(values, rows * calls)
        if seed is not None:
            runtime = replace(runtime, seed=seed)
        return self._programs(values, runtime, self.capacity(values, rows, calls))


def _compile(values: Sequence[Value], runtime: Runtime, capacity: int) -> ShardedRunner:
    return ShardedRunner(values, Feeds(runtime, capacity))


def _evaluator(saved: SavedModel, sums: Sequence[str]) -> Evaluator:
    return Evaluator(saved.model, saved.encoders, named_values(saved, "--sum", sums))
