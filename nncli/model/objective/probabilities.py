"""This module finds probabilities given as logits, so that no softmax is applied twice.

The graph holds only primitives, so a softmax is recognised by its pattern, however it was written.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nncli.diagnostics import NncliError
from nncli.ir.graph import Node, Value, toposort
from nncli.ir.primitives import elementwise as each
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Max, Sum
from nncli.ir.primitives.transcendental import Exp, Log, Sigmoid, Softplus
from nncli.ir.primitives.views import Concat, Reshape, View
from nncli.ir.subgraphs import Control

Kinds = dict[Value, str]
"""The values that hold probabilities, each with the name of the function that made them."""
_MAX_FACTOR = 2  # as after `dropout`; a larger one can make usable logits


class _Normalised(NamedTuple):
    """A `_Normalised` describes a softmax, or a division by a sum, along `axes`."""

    operand: Value
    axes: tuple[int, ...]


def logits_of(output: Value) -> Value:
    """Return a category's logits: the output, or the input of the softmax that it ends in."""
    probabilities, copies = _behind_copies(output)
    if (softmax := _softmax_of(probabilities)) and softmax.axes == (-1,):
        output = _copied(softmax.operand, copies)
    if kind := _probabilities([output], {}).get(output):
        raise NncliError(
            "a category's output must be logits or end in one softmax over the classes, "
            f"but this one is made of probabilities from a `{kind}`",
            help=f"remove that `{kind}`, or output the `log` of the probabilities",
        )
    return output


def label_logits_of(output: Value) -> Value:
    """Return the logits of `labels`: the output, or the input of the sigmoid that it ends in."""
    probabilities, copies = _behind_copies(output)
    if isinstance(probabilities.op, Sigmoid):
        output = _copied(probabilities.node.inputs[0], copies)
    if kind := _probabilities([output], {}).get(output):
        raise NncliError(
            "the output for `labels` must be logits or end in one sigmoid, "
            f"but this one is made of probabilities from a `{kind}`",
            help=f"remove that `{kind}`",
        )
    return output


def _behind_copies(value: Value) -> tuple[Value, list[each.Copy]]:
    copies = []
    while isinstance(value.op, each.Copy):
        copies.append(value.op)
        (value,) = value.node.inputs
    return value, copies


def _copied(value: Value, copies: Sequence[each.Copy]) -> Value:
    for copy in reversed(copies):  # one may stop the gradient
        value = copy(value)
    return value


def check_logits(value: Value) -> None:
    """Refuse a cross-entropy or softmax of probabilities anywhere in the graph of `value`."""
    _probabilities([value], {})


def _probabilities(outputs: Sequence[Value], found: Kinds) -> Kinds:
    """Add to `found` every value that holds probabilities. Refuse any that is read as logits."""
    nodes = toposort(outputs)
    gates = _gates(outputs, nodes)
    for node in nodes:
        if isinstance(node.op, Control):
            body = node.op.body
            entering = zip(body.inputs, node.inputs[1:], strict=True)
            inside = _probabilities(body.outputs, {y: found[x] for y, x in entering if x in found})
            leaving = zip(body.outputs, node.outputs, strict=False)
            found |= {y: inside[x] for x, y in leaving if x in inside}
        elif found and (logits := _misread(node, found, node in gates)):
            raise NncliError(
                f"`{node.origin.path}` takes logits here, but is given the result of a "
                f"`{found[logits]}`, and would turn it into probabilities a second time",
                node.origin.span,
                help=f"remove that `{found[logits]}`, or pass the node before it",
            )
        elif kind := _kind(node, found):
            found[node.outputs[0]] = kind
    return found


def _gates(outputs: Sequence[Value], nodes: Sequence[Node]) -> set[Node]:
    """Return the normalisers of the log-softmaxes that feed the network, rather than score it."""
    hidden = [x.outputs[0] for x in nodes if isinstance(x.op, Exp | Contract | each.StopGradient)]
    inner = set(nodes).difference(toposort(outputs, hidden))
    return {node.inputs[1].node for node in inner if _is_log_softmax(node.outputs[0])}


def _misread(node: Node, found: Kinds, is_gate: bool) -> Value | None:
    """Return the probabilities that the node reads as logits. A gate may read sigmoids."""
    softmax = _softmax_of(node.outputs[0])
    logits = softmax.operand if softmax else _logits_read(node)
    if logits is None or logits not in found:
        return None
    return None if (softmax or is_gate) and found[logits] != "softmax" else logits


def _kind(node: Node, found: Kinds) -> str | None:
    """Return the function that made the node's result, if that result holds probabilities."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Sigmoid):
        return "sigmoid"
    if _softmax_of(node.outputs[0]) or (isinstance(op, Exp) and _is_log_softmax(inputs[0])):
        return "softmax"
    if _divided_by_sum(node.outputs[0]):
        return "/ sum(...)"
    if (peak := _negated(node.outputs[0])) and isinstance(peak.op, each.Maximum):  # `minimum`
        op, inputs = peak.op, tuple(_negated(_uncopied(x)) or x for x in peak.node.inputs)
    if not (kinds := [found[x] for x in inputs if x in found]):
        return None
    kind = max(kinds)
    if isinstance(op, View | each.Copy | Gather | Max):
        passes = inputs[0] in found
    elif isinstance(op, Sum | Contract):  # a sum of sigmoids has no bound
        passes = kind != "sigmoid" and len(kinds) == len(inputs)
    elif isinstance(op, each.Divide):
        passes = (number_in(inputs[1]) or 0) * _MAX_FACTOR >= 1
    elif isinstance(op, each.Subtract):
        passes = number_in(inputs[0]) == 1
    elif isinstance(op, each.Where | each.Mask):
        passes = all(x in found or _is_small(x) for x in inputs[1:])
    else:
        mixes = isinstance(op, each.Add | each.Multiply | each.Maximum | Concat)
        passes = mixes and all(x in found or _is_small(x) for x in inputs)
    return kind if passes else None


def _is_small(value: Value) -> bool:
    """Tell whether `value` is a constant that leaves probabilities too small to be logits."""
    op = _uncopied(value).op
    return isinstance(op, Constant) and 0 <= op.array.min() <= op.array.max() <= _MAX_FACTOR


def _negated(value: Value) -> Value | None:
    """Return `x` if the value is `-x`."""
    is_negation = isinstance(value.op, each.Multiply) and number_in(value.node.inputs[1]) == -1
    return value.node.inputs[0] if is_negation else None


def _uncopied(value: Value) -> Value:
    """Return the value behind any casts, aliases and views."""
    while isinstance(value.op, each.Copy | View):
        (value,) = value.node.inputs
    return value


def _softmax_of(value: Value) -> _Normalised | None:
    """If `value` is a softmax, return its logits and the axes that it sums over."""
    if (found := _divided_by_sum(value)) and isinstance(found.operand.op, Exp):
        return _Normalised(_unshifted(found.operand.node.inputs[0]), found.axes)
    return None


def _divided_by_sum(value: Value) -> _Normalised | None:
    """If `value` is `x / sum(x)`, perhaps with an epsilon, return `x` and the sum's axes."""
    if not isinstance(value.op, each.Multiply | each.Divide):
        return None
    x, total = value.node.inputs
    if isinstance(value.op, each.Multiply):
        if not isinstance(total.op, each.Divide) or number_in(total.node.inputs[0]) != 1:
            return None
        total = total.node.inputs[1]
    if isinstance(total.op, each.Add) and 0 < (number_in(total.node.inputs[1]) or 0) <= 1e-4:
        total = total.node.inputs[0]
    if not total.shape:
        total = _unreshaped(total)
    if not isinstance(total.op, Sum) or total.op.rows:
        return None
    summed = total.node.inputs[0]
    is_same = summed.op == x.op and summed.node.inputs == x.node.inputs
    return _Normalised(x, total.op.axes) if is_same else None


def _unreshaped(value: Value) -> Value:
    return value.node.inputs[0] if isinstance(value.op, Reshape) else value


def _unshifted(value: Value) -> Value:
    """Undo the subtraction of the maximum that precedes a stable `exp`."""
    if isinstance(value.op, each.Subtract):
        logits, peak = value.node.inputs
        if isinstance(peak.op, each.StopGradient) and isinstance(peak.node.inputs[0].op, Max):
            return logits
    return value


def _is_log_softmax(value: Value) -> bool:
    if not isinstance(value.op, each.Subtract):
        return False
    shifted, normaliser = value.node.inputs
    return _logits_read(normaliser.node) is _unshifted(shifted)


def _logits_read(node: Node) -> Value | None:
    """Return the logits if the node normalises a log-softmax or is a binary cross-entropy."""
    if isinstance(node.op, Log) and isinstance((total := _unreshaped(node.inputs[0])).op, Sum):
        (powers,) = total.node.inputs
        return _unshifted(powers.node.inputs[0]) if isinstance(powers.op, Exp) else None
    if isinstance(node.op, each.Subtract):
        first, second = node.inputs
        if isinstance(first.op, Softplus) and isinstance(second.op, each.Multiply):
            (logit,) = first.node.inputs
            return logit if logit in second.node.inputs else None
    return None
