"""This module derives, from a model's graph for a whole window, graphs for single positions.

Both follow the axis of positions back from the logits, and slice each node that acts position by
position. If nothing then reads the window of ids, the model is causal, and can be cached.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncli.engine.kv_cache import CachedAttention, CacheUpdate
from nncli.engine.passes.simplify import simplify
from nncli.ir import ops
from nncli.ir.attention import DotProductAttention
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import (
    Graph,
    Input,
    Node,
    Primitive,
    Value,
    inputs_of,
    rewrite,
    substitutions,
    toposort,
)
from nncli.ir.interpreter import interpret
from nncli.ir.positions import ATTENTION_AXIS, along_result, position_axes, with_positions
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Less
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import View
from nncli.ir.types import ORIGIN, Type, using
from nncli.model.feeds import Feed, FeedKind

_LOGITS_AXIS = -2


@dataclass(frozen=True)
class DecodingGraph:
    """A `DecodingGraph` reads a chunk of new tokens, one in each row, at consecutive positions."""

    length: int
    """The number of positions that it has room for."""
    token: Value
    position: Value
    last: Value
    """The position of the chunk's last token."""
    logits: Value
    """Those of the token after the chunk."""
    states: Mapping[Value, Value]
    """Each cache or recurrent state, as an input, with its value after the chunk."""
    tables: Mapping[Value, Value]
    """The inputs that are the same for every token, such as rotary angles, with their formulas."""
    is_recurrent: bool
    """Whether it has a recurrent state, so that a chunk is one token, and none can be unread."""

    @property
    def graph(self) -> Graph:
        return Graph.of([*self.states.values(), self.logits])


def logits_at(logits: Value, position: Value) -> Value:
    """Return one position of `[T, classes]` logits, without computing the others' if it can."""
    slicer = _PositionSlicer(position)
    slicer.follow({logits: _LOGITS_AXIS})
    return ops.reshape(slicer.at(logits, _LOGITS_AXIS), [-1])


def decoding_graph(logits: Value, ids: Value, length: Value | None = None) -> DecodingGraph | None:
    """Return the cached form of `[T, classes]` logits, or None unless they are provably causal.

    `ids` is the input of the window's tokens, and `length` that of how many are real.
    """
    (logits,) = simplify(Graph.of([ops.for_each_row(logits)])).outputs
    slicer, seeds = _CachingSlicer(ids, length), {logits: _LOGITS_AXIS}
    for node in toposort([logits]):
        if slicer.steps_through_text(node):
            assert isinstance(node.op, Loop)
            seeds |= {x: -len(x.shape) for x in _loop_operands(node.op, node)[1]}
    slicer.follow(seeds)
    logits = slicer.of_last_token(slicer.at(logits, _LOGITS_AXIS))
    needed = inputs_of([logits])
    while (more := inputs_of([*needed, *(slicer.states.get(x, x) for x in needed)])) != needed:
        needed = more
    if any(Feed.of(x).kind in (FeedKind.FIELD, FeedKind.RUN) for x in needed):
        return None
    states = {x: slicer.states[x] for x in needed if x in slicer.states}
    outputs = [*states.values(), logits]
    fixed = _fixed_values(outputs, {slicer.last, *states}, slicer.tables)
    tables = {x: Input("table", x.type)() for x in fixed}
    new = substitutions(outputs, tables)
    return DecodingGraph(
        ids.shape[0],
        slicer.token,
        slicer.position,
        slicer.last,
        new.get(logits, logits),
        {x: new.get(y, y) for x, y in states.items()},
        {table: x for x, table in tables.items()},
        is_recurrent=any(not isinstance(y.op, CacheUpdate) for y in states.values()),
    )


class _PositionSlicer:
    """A `_PositionSlicer` rebuilds values for one `position`, with length 1 along that axis."""

    def __init__(self, position: Value) -> None:
        self.position = position
        self.tables: set[Value] = set()
        """The unbatched values from which a position is taken."""
        self._sliced: dict[tuple[Value, int], Value] = {}

    def at(self, x: Value, axis: int | None) -> Value:
        """Return `x` at the position. Unless its node was sliced, that is a part of the whole."""
        if axis is None:
            return x
        if (x, axis) not in self._sliced:
            others = (other for other in range(-len(x.shape), 0) if other != axis)
            table = ops.transpose(x, [axis, *others])
            if not x.type.batched:
                self.tables.add(table)
            part = Gather()(table, self.position)
            self._sliced[x, axis] = ops.reshape(part, x.type.resized(axis, 1).shape)
        return self._sliced[x, axis]

    def follow(self, outputs: Mapping[Value, int]) -> None:
        """Slice the nodes behind these values, which have their positions along these axes."""
        axes = position_axes(outputs)
        for node in toposort(outputs):
            with using(ORIGIN, node.origin):
                self._slice(node, axes.get(node.outputs[0]))

    def _slice(self, node: Node, axis: int | None) -> None:
        y = node.outputs[0]
        if axis and y.type.batched and (along := along_result(node, axis)):
            operands = map(self.at, node.inputs, along.operands)
            self._sliced[y, axis] = with_positions(node.op, axis, 1)(*operands)


class _CachingSlicer(_PositionSlicer):
    """A `_CachingSlicer` also slices attention and recurrence, by giving them `states`."""

    def __init__(self, ids: Value, length: Value | None) -> None:
        super().__init__(Input("position", Type((), "int64", batched=True))())
        self.token = Input("token", ids.type.reshaped([1]))()
        self.last = Input("last", Type((), "int64"))()
        self.states: dict[Value, Value] = {}
        self._steps, self._length = ids.shape[0], length
        self._sliced[ids, -1] = self.token
        self._attentions: list[Value] = []

    def _slice(self, node: Node, axis: int | None) -> None:
        op, y = node.op, node.outputs[0]
        if isinstance(op, DotProductAttention) and axis == ATTENTION_AXIS:
            q, k, v, *bounds = node.inputs
            if op.causal and k.shape[0] == self._steps and bounds in ([], [self._length]):
                caches = [self._cached(x) for x in (k, v)]
                self._attentions.append(CachedAttention()(self.at(q, axis), *caches, self.position))
                self._sliced[y, axis] = self._attentions[-1]
        elif isinstance(op, Loop) and self.steps_through_text(node):
            self._take_one_step(op, node)
        elif axis and self._marks_real_tokens(op, node.inputs):
            self._sliced[y, axis] = ops.full(y.type.resized(axis, 1), True)
        else:
            super()._slice(node, axis)

    def _cached(self, x: Value) -> Value:
        cache = Input("cache", Type(x.shape, x.type.dtype))()
        self.states[cache] = CacheUpdate()(cache, self.at(x, ATTENTION_AXIS), self.position)
        return self.states[cache]

    def _marks_real_tokens(self, op: Primitive, operands: Sequence[Value]) -> bool:
        """Tell whether an operation is `arange(T) < length`, which holds wherever a token is."""
        if not (isinstance(op, Less) and operands[1] is self._length):
            return False
        left = operands[0].op
        return isinstance(left, Constant) and np.array_equal(left.array.flat, range(self._steps))

    def steps_through_text(self, node: Node) -> bool:
        """Tell whether a node is a loop that takes a step for each token, in order."""
        if not isinstance(op := node.op, Loop) or op.reverse or op.ends_early:
            return False
        active = Graph.of(node.inputs[:1])
        if node.inputs[0].shape != (self._steps,) or not set(active.inputs) <= {self._length}:
            return False
        # Any other use of the length would change the earlier steps with each new token.
        outer = dict(zip(op.body.inputs, node.inputs[1:], strict=True))
        if any(outer.get(y, y) is self._length for y in op.body.outputs):
            return False
        for inner in op.body.nodes:
            operands = [outer.get(x, x) for x in inner.inputs]
            is_mask = not inner.outputs[0].shape and self._marks_real_tokens(inner.op, operands)
            if self._length in operands and not is_mask:
                return False
        return bool(interpret(active, [np.full(1, self._steps)] * len(active.inputs), 1)[0].all())

    def _take_one_step(self, loop: Loop, node: Node) -> None:
        starts, sequences, captures = _loop_operands(loop, node)
        states = [Input("state", Type(x.shape, x.type.dtype))() for x in starts]
        is_first = ops.equal(self.position, 0)
        arguments = [ops.where(is_first, *pair) for pair in zip(starts, states, strict=True)]
        arguments += [ops.reshape(self.at(x, -len(x.shape)), x.shape[1:]) for x in sequences]
        arguments += [self.position + 1 if x is self._length else x for x in captures]
        results = loop.body.inlined(arguments)
        self.states.update(zip(states, map(self._last_row, results), strict=False))
        for stack, y in list(zip(node.outputs, results, strict=False))[loop.carries :]:
            self._sliced[stack, -len(stack.shape)] = ops.for_each_row(ops.expand_dims(y, 0))

    def of_last_token(self, logits: Value) -> Value:
        """Return the last row's logits. What is as wide as they are is computed for it alone."""
        earlier = toposort([*self.states.values(), *self._attentions])
        values = {y for node in toposort([logits]) for y in node.outputs}
        narrow = {x for x in values if x.type.size < logits.type.size}
        cut = {x for x in narrow.union(*(node.outputs for node in earlier)) if x.type.is_float}
        read = {logits}.union(*(node.inputs for node in toposort([logits], cut)))
        ordered = sorted(read & cut, key=lambda x: x.node.serial)
        (logits,) = rewrite([logits], {x: self._last_row(x) for x in ordered})
        return ops.reshape(self._last_row(logits), [-1])

    def _last_row(self, x: Value) -> Value:
        if not x.type.batched:
            return x
        return Sum((), rows=True)(ops.mask(ops.equal(self.position, self.last), x))


def _loop_operands(loop: Loop, node: Node) -> tuple[Sequence[Value], ...]:
    """Return a loop's initial states, its sequences and its captures."""
    given, end = node.inputs[1:], loop.carries + loop.sequences
    return given[: loop.carries], given[loop.carries : end], given[end:]


def _fixed_values(outputs: Sequence[Value], varying: set[Value], tables: set[Value]) -> list[Value]:
    """Return the `tables`, and what else the weights alone decide, apart from mere views."""
    varying, computed, found = set(varying), set(tables), dict[Value, None]()
    for node in toposort(outputs):
        if any(x.type.batched or x in varying for x in node.inputs + node.outputs):
            varying.update(node.outputs)
            found |= dict.fromkeys(x for x in node.inputs if x in computed)
        elif any(x in computed or not isinstance(node.op, View) for x in node.inputs):
            computed.update(node.outputs)
    return list(found)
