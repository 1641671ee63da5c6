"""This module defines `rnn`, `gru` and `lstm`, on `[T, C]` sequences, with PyTorch's tensors."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from nncli import plugin as nn
from nncli.plugin import Scope, ShapeError, Value, layer, ops, show

Values = Sequence[Value]


class _Recurrent(nn.RaggedLayer):
    """A `_Recurrent` layer runs its subclass's `step` in a loop, in one or both directions."""

    units: nn.Count
    """Elements in the hidden state, in each direction."""
    bidirectional: nn.Bool = False
    """Whether to run backwards too, and join the two results."""
    lengths: nn.Expr | None = None
    """How many of a row's steps are real, such as `text.length`. The rest give zeros."""
    truncate: nn.Count | None = None
    """Stops the gradient through the state after every so many steps."""
    init: nn.Init | None = None
    """How the weights start. Default: uniform within 1 / sqrt(units)."""

    gates: ClassVar[int]
    finals: ClassVar[tuple[str, ...]] = ("last",)
    """The names of the final states. The hidden one is first."""

    def step(self, from_input: Values, from_hidden: Values, states: Values) -> Values:
        """Return the next states, from each gate's affine maps of the input and hidden state."""
        raise NotImplementedError

    def build(self, scope: Scope, x: Value) -> Value:
        if len(x.shape) != 2:
            raise ShapeError(
                f"the input must be a sequence [T, C], but is {show(x.shape)}",
                help="pass indices through an `embedding`; give numbers a channel: `x[:, None]`",
            )
        lengths = scope.steps_taken(self.row_lengths(scope, x.shape[0]), x.shape[0])
        if lengths:  # so that nothing in the padding can matter
            x = ops.mask(ops.expand_dims(ops.arange(x.shape[0]) < lengths, -1), ops.real(x))
        runs = [self._run(scope, x, lengths, reverse=False)]
        if self.bidirectional:
            runs.append(self._run(scope, x, lengths, reverse=True))
        for index, name in enumerate(self.finals):
            scope.result(name, ops.concat([run.states[index] for run in runs]))
        return ops.concat([run.stacks[0] for run in runs])

    def _run(self, scope: Scope, x: Value, lengths: Value | None, reverse: bool) -> nn.LoopResults:
        """Declare the tensors of one direction, and run the loop."""
        units, default = self.units, nn.by_fan_in(self.units)

        def by_gate(name: str, *width: int) -> list[Value]:
            init = default if self.init is None or not width else self.init
            path = f"{name}_l0_reverse" if reverse else f"{name}_l0"
            whole = scope.param(path, (self.gates * units, *width), init)
            starts = (gate * units for gate in range(self.gates))
            return [ops.slice_axis(whole, 0, slice(start, start + units)) for start in starts]

        # A product a gate: slicing one wide product would cost its gradient a copy at every step.
        input_weights = by_gate("weight_ih", x.shape[1])
        hidden_weights = by_gate("weight_hh", units)
        input_biases, hidden_biases = by_gate("bias_ih"), by_gate("bias_hh")
        loop = nn.LoopBuilder(
            x.shape[0],
            [ops.broadcast(ops.constant(0.0), (units,)) for _ in self.finals],
            [ops.linear(x, weight) for weight in input_weights],
            lengths=lengths,
            reverse=reverse,
            truncate=self.truncate,
            stays_finite=True,
        )
        from_input = list(map(ops.add, loop.slices, input_biases))
        pairs = zip(hidden_weights, hidden_biases, strict=True)
        from_hidden = [ops.linear(loop.states[0], weight, bias) for weight, bias in pairs]
        nexts = self.step(from_input, from_hidden, loop.states)
        return loop.finish(nexts, nexts[:1])


@layer("rnn")
class Rnn(_Recurrent):
    """A plain recurrent layer, as a one-layer `torch.nn.RNN`. `NAME.last` is its final state."""

    nonlinearity: Literal["tanh", "relu"] = "tanh"
    """The function that gives the next state."""

    gates = 1

    def step(self, from_input: Values, from_hidden: Values, states: Values) -> Values:
        function = ops.tanh if self.nonlinearity == "tanh" else ops.relu
        return [function(from_input[0] + from_hidden[0])]


@layer("gru")
class Gru(_Recurrent):
    """A gated recurrent unit, as a one-layer `torch.nn.GRU`. `NAME.last` is its final state."""

    gates = 3

    def step(self, from_input: Values, from_hidden: Values, states: Values) -> Values:
        reset, update = (ops.sigmoid(from_input[gate] + from_hidden[gate]) for gate in (0, 1))
        candidate = ops.tanh(from_input[2] + reset * from_hidden[2])
        return [candidate + update * (states[0] - candidate)]


@layer("lstm")
class Lstm(_Recurrent):
    """As a one-layer `torch.nn.LSTM`. `NAME.last` and `NAME.cell` are its final states."""

    gates = 4
    finals = ("last", "cell")

    def step(self, from_input: Values, from_hidden: Values, states: Values) -> Values:
        input_gate, forget_gate, candidate, output_gate = map(ops.add, from_input, from_hidden)
        cell = ops.sigmoid(forget_gate) * states[1] + ops.sigmoid(input_gate) * ops.tanh(candidate)
        return [ops.sigmoid(output_gate) * ops.tanh(cell), cell]
