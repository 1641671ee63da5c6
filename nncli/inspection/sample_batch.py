"""One batch of training rows with a copy of the weights, for traces and gradient checks."""

from collections.abc import Sequence

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.program import Engine
from nncli.inspection.inspected_model import InspectedModel
from nncli.ir.graph import Graph, Value
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, Runner, Runtime

_MAX_DESCRIBED = 12


def row_indices(rows: Sequence[range], count: int) -> Array:
    """Return the indices that `--rows` names, in a training split of `count` rows."""
    if (last := max(each[-1] for each in rows)) >= count:
        advice = f"its {count:,} rows count from 0"
        raise NncliError(f"the training split has no row {last}", help=advice)
    return np.concatenate([np.arange(each.start, each.stop) for each in rows])


class SampleBatch:
    """A `SampleBatch` computes values with the random draws of the stage's first step.

    `rows` defaults to the rows of that step, up to `limit` of them.
    """

    def __init__(
        self,
        inspected: InspectedModel,
        engine: Engine,
        rows: Sequence[range],
        limit: int | None = None,
    ) -> None:
        stage, self._rows = inspected.stage, inspected.rows
        count = len(self._rows)
        if rows:
            self.indices = row_indices(rows, count)
        elif (batches := stage.batches(count)).steps_per_epoch:
            self.indices = batches.indices(0)[:limit]
        else:
            self.indices = np.arange(count)[:limit]
        self.weights = inspected.plan.initial_weights(inspected.stage)
        self._feeds = Feeds(Runtime(engine, self.weights, stage.seed), len(self.indices))
        self._feeds.step[0] = self._feeds.progress[0] = 0

    def description(self) -> dict[str, object]:
        """Return the rows' indices and, if they are few, where each is in its file."""
        few = self.indices.tolist() if len(self.indices) <= _MAX_DESCRIBED else []
        return {"rows": self.indices.tolist(), "sources": list(map(self._rows.describe, few))}

    def compute(self, values: Sequence[Value]) -> dict[Value, Array]:
        distinct = list(dict.fromkeys(values))
        runner = Runner(distinct, self._feeds)
        runner.run(self._rows, self.indices)
        return dict(zip(distinct, runner.results, strict=True))

    def inputs(self, graph: Graph) -> list[Array]:
        """Return the arrays for the inputs of `graph`, to run it with the interpreter."""
        self._feeds.filler(graph.inputs, len(self.indices))(self._rows, self.indices, 0)
        return [self._feeds[each] for each in graph.inputs]
