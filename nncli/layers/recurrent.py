"""Recurrent layers on `[T, C]`, built on the loop."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from nncli.ir import ops
from nncli.ir.control_flow.loop_builder import LoopBuilder, LoopResults
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError, show
from nncli.model.containers import stepping
from nncli.model.core.scope import Scope
from nncli.model.initialisers import Init, by_fan_in
from nncli.model.layer_types.registry import layer
from nncli.recipe.options import Bool, Count, Expr

Values = Sequence[Value]


class _Recurrent(stepping.RaggedLayer):
    units: Count
    """Entries in the hidden state, in each direction."""
    bidirectional: Bool = False
    """Whether to run backwards too, and join the two results."""
    lengths: Expr | None = None
    """How many of a row's steps are real, such as `text.length`. The rest give zeros."""
    truncate: Count | None = None
    """Stops the gradient through the state after every so many steps."""
    init: Init | None = None
    """How the weights start. Default: uniform within 1 / sqrt(units)."""

    gates: ClassVar[int]
    finals: ClassVar[tuple[str, ...]] = ("last",)
    """The names of the final states. The hidden one is first."""

    def step(self, given: Values, recurring: Values, states: Values) -> Values:
        """The next states, from each gate's product with the input and with the hidden state."""
        raise NotImplementedError

    def build(self, scope: Scope, x: Value) -> Value:
        if len(x.shape) != 2:
            raise ShapeError(
                f"the input must be a sequence [T, C], but is {show(x.shape)}",
                help="pass indices through an `embedding`; give numbers a channel: `x[:, None]`",
            )
        lengths = stepping.steps_taken(scope, self.row_lengths(scope, x.shape[0]), x.shape[0])
        if lengths:  # so that nothing in the padding can matter
            x = ops.mask(ops.expand_dims(ops.arange(x.shape[0]) < lengths, -1), ops.real(x))
        runs = [
            self._run(scope, x, lengths, back) for back in [False, True][: 1 + self.bidirectional]
        ]
        for place, name in enumerate(self.finals):
            scope.result(name, ops.concat([run.states[place] for run in runs]))
        return ops.concat([run.stacks[0] for run in runs])

    def _run(self, scope: Scope, x: Value, lengths: Value | None, reverse: bool) -> LoopResults:
        units, default = self.units, by_fan_in(self.units)

        def by_gate(name: str, *width: int) -> list[Value]:
            init = default if self.init is None or not width else self.init
            path = f"{name}_l0{'_reverse' * reverse}"
            whole = scope.param(path, (self.gates * units, *width), init)
            starts = (gate * units for gate in range(self.gates))
            return [ops.slice_axis(whole, 0, slice(start, start + units)) for start in starts]

        # A product a gate: slicing one wide product would cost its gradient a copy at every step.
        input_weights, hidden_weights = (
            by_gate("weight_ih", x.shape[1]),
            by_gate("weight_hh", units),
        )
        input_biases, hidden_biases = by_gate("bias_ih"), by_gate("bias_hh")
        loop = LoopBuilder(
            x.shape[0],
            [ops.broadcast(ops.constant(0.0), (units,)) for _ in self.finals],
            [ops.linear(x, weight) for weight in input_weights],
            lengths=lengths,
            reverse=reverse,
            truncate=self.truncate,
            stays_finite=True,
        )
        given = list(map(ops.add, loop.slices, input_biases))
        pairs = zip(hidden_weights, hidden_biases, strict=True)
        nexts = self.step(given, [ops.linear(loop.states[0], *pair) for pair in pairs], loop.states)
        return loop.finish(nexts, nexts[:1])


@layer("rnn")
class Rnn(_Recurrent):
    """A plain recurrent layer, as a one-layer `torch.nn.RNN`. `NAME.last` is its final state."""

    nonlinearity: Literal["tanh", "relu"] = "tanh"
    """The function that gives the next state."""

    gates = 1

    def step(self, given: Values, recurring: Values, states: Values) -> Values:
        return [(ops.tanh if self.nonlinearity == "tanh" else ops.relu)(given[0] + recurring[0])]


@layer("gru")
class Gru(_Recurrent):
    """A gated recurrent unit, as a one-layer `torch.nn.GRU`. `NAME.last` is its final state."""

    gates = 3

    def step(self, given: Values, recurring: Values, states: Values) -> Values:
        reset, keep = (ops.sigmoid(given[gate] + recurring[gate]) for gate in (0, 1))
        new = ops.tanh(given[2] + reset * recurring[2])
        return [new + keep * (states[0] - new)]


@layer("lstm")
class Lstm(_Recurrent):
    """As a one-layer `torch.nn.LSTM`. `NAME.last` and `NAME.cell` are its final states."""

    gates = 4
    finals = ("last", "cell")

    def step(self, given: Values, recurring: Values, states: Values) -> Values:
        take, keep, new, give = map(ops.add, given, recurring)
        cell = ops.sigmoid(keep) * states[1] + ops.sigmoid(take) * ops.tanh(new)
        return [ops.sigmoid(give) * ops.tanh(cell), cell]
