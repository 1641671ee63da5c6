"""The `state` node holds a tensor that an expression, and no gradient, changes at each step."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Value, toposort
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import show
from nncli.model.batch_rows import in_any_batch, reads_rows, seeing_rows
from nncli.model.core.namespace import Namespace
from nncli.model.core.scope import Scope
from nncli.model.initialisers import Init
from nncli.model.layer_types.base import Layer, layer
from nncli.model.modules import BufferUpdate, is_within
from nncli.recipe.options import Count, Expr, OneOrMany


@layer("state")
class StateLayer(Layer):
    """A saved tensor that takes the value of `next` after each training step. It takes no input."""

    shape: OneOrMany[Count] = ()
    """Default: a scalar."""
    init: Init = 0
    """How it starts."""
    next: Expr
    """Its new value. This sees the nodes below it too, and totals the batch with `sum_rows`."""

    input_counts = (0,)

    def build(self, scope: Scope) -> Value:
        if scope.enclosure:
            raise NncliError(
                f"`{scope.path}` changes once a batch, so it can't be inside a {scope.enclosure}",
                help="move it above, where the body can still read it",
            )

        def finish(names: Namespace) -> None:
            with scope.attempt(self.next.span):
                self._register(replace(scope, visible=names))

        value = scope.buffer("", self.shape, self.init)
        if not scope.module.uses:
            scope.state.pending.append(finish)
        return value

    def _register(self, scope: Scope) -> None:
        """Evaluate `next`, and make it the update. Each `use` of a block adds its own change."""
        tensor = scope.state.tensors[scope.owner]
        inner = seeing_rows(replace(scope.detached(scope.path), allows_totals=True))
        new = self._next(inner)
        if reads_rows(inner, [new]):
            scope.refuse_enclosed("`all_rows`", self.next.span)
            new = AcrossShards()(*in_any_batch(inner, lambda each: [self._next(each)]))

        def change(old: Value) -> Value:
            return new if old is tensor.value else old + (new - tensor.value)

        if scope.training and tensor.path not in scope.mode.frozen:
            scope.update("", change)

    def _next(self, scope: Scope) -> Value:
        value = ops.real(scope.evaluate(self.next))
        if value.type.batched:
            advice = "total the batch with `sum_rows` or `mean_rows`"
            raise NncliError("`next` differs from row to row", self.next.span, help=advice)
        if value.shape != self.shape:
            raise NncliError(
                f"`{scope.path}` is {show(self.shape)}, but its `next` is {show(value.shape)}",
                self.next.span,
                help=f"a state keeps its shape: give it `shape: {show(value.shape)}`",
            )
        return value


def updates_in_training(
    scope: Scope, scored: Iterable[Value], results: Iterable[Value]
) -> list[BufferUpdate]:
    """Return the buffers' updates, but for those of a `use` that only `results` need.

    A sampler that runs a block on noise must not move the states that the data has set.
    """
    if all(each.trigger for each in scope.state.updates):
        return scope.state.updates
    trained, others = ({x.origin.path for x in toposort(list(own))} for own in (scored, results))
    idle = [
        use
        for use in (module.path for module in scope.module.walk() if module.uses)
        if any(is_within(x, use) for x in others) and not any(is_within(x, use) for x in trained)
    ]
    return [x for x in scope.state.updates if not any(is_within(x.node, use) for use in idle)]
