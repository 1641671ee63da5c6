"""This module refuses a loss to which no training row contributes."""

from __future__ import annotations

from nncli.diagnostics import NncliError
from nncli.engine.program import Engine
from nncli.ir.graph import inputs_of, toposort
from nncli.model.feeds import Feed, FeedKind
from nncli.model.model import Model
from nncli.runtime.runner import Feeds, RowSource, Runner, Runtime, chunk_rows, chunks
from nncli.runtime.weights import Weights
from nncli.unknown import Unknown


def check_loss_weight(model: Model, rows: RowSource) -> None:
    """Raise an error if the loss has weight 0 on all of `rows`.

    A weight that depends on the model's tensors or on the step may grow later, so it passes.
    """
    assert model.objective.loss
    weight = model.objective.loss.weight
    feeds = [Feed.of(value) for value in inputs_of([weight])]
    sizes = (value.type.size for node in toposort([weight]) for value in node.outputs)
    if any(feed.kind is not FeedKind.FIELD for feed in feeds) or any(
        isinstance(x, Unknown) for x in sizes
    ):
        return
    runtime = Runtime(Engine("reference"), Weights({}, model.dtype), seed=0)
    capacity = chunk_rows([weight], len(rows))
    runner = Runner([weight], Feeds(runtime, capacity))
    for chunk in chunks(len(rows), capacity):
        runner.run(rows, *chunk)
        if runner.results[0].any():
            return
    raise NncliError(
        "the loss has weight 0 on every training row, so nothing would be trained",
        weight.node.origin.span,
        help="check its `weight`; a term counts only in rows where all its fields are known, "
        "so give fields that are never known together a term each, as in `mse(p, y) + mse(q, z)`",
    )
