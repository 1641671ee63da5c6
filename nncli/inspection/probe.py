"""One batch of training rows with a copy of the weights, on which to compute without changing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.program import Engine
from nncli.inspection.subject import Subject
from nncli.ir.graph import Graph, Value
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, Runner, Runtime

_MOST_DESCRIBED = 12


def named_rows(rows: Sequence[range], count: int) -> Array:
    if (last := max(each[-1] for each in rows)) >= count:
        advice = f"its {count:,} rows count from 0"
        raise NncliError(f"the training split has no row {last}", help=advice)
    return np.concatenate([np.arange(each.start, each.stop) for each in rows])


class Probe:
    """It draws as the stage's first step does. `rows` defaults to that step's, up to `most`."""

    def __init__(
        self, subject: Subject, engine: Engine, rows: Sequence[range], most: int | None = None
    ) -> None:
        stage, self._rows = subject.stage, subject.rows
        count = len(self._rows)
        if rows:
            self.indices = named_rows(rows, count)
        elif (batches := stage.batches(count)).steps_per_epoch:
            self.indices = batches.indices(0)[:most]
        else:
            self.indices = np.arange(count)[:most]
        self.weights = subject.plan.initial_weights(subject.stage)
        self._feeds = Feeds(Runtime(engine, self.weights, stage.seed), len(self.indices))
        self._feeds.step[0] = self._feeds.progress[0] = 0

    def described(self) -> dict[str, object]:
        few = self.indices.tolist() if len(self.indices) <= _MOST_DESCRIBED else []
        return {"rows": self.indices.tolist(), "sources": list(map(self._rows.describe, few))}

    def compute(self, values: Sequence[Value]) -> dict[Value, Array]:
        distinct = list(dict.fromkeys(values))
        runner = Runner(distinct, self._feeds)
        runner.run(self._rows, self.indices)
        return dict(zip(distinct, runner.results, strict=True))

    def inputs(self, graph: Graph) -> list[Array]:
        self._feeds.filler(graph.inputs, len(self.indices))(self._rows, self.indices, 0)
        return [self._feeds[each] for each in graph.inputs]
