"""Loops and the cases of a switch. ONNX's conditions hold for a whole batch, as the IR's do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from nncli.export.onnx.writer import OnnxValue, Operand, Writer, declared, declared_row
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.types import Type


def loop(write: Writer, op: Loop, active: OnnxValue, *operands: OnnxValue) -> list[Operand]:
    steps = write("Reshape", write("NonZero", write.bare(active)), [-1])
    if op.reverse:
        steps = write("Slice", steps, [-1], [np.iinfo(np.int64).min], [0], [-1])
    starts: list[Operand] = [write("Size", steps), np.array(True), *operands[: op.carries]]
    names = [write.fresh("result") for _ in range(op.carries + len(op.stacked) + 1)]
    *results, taken = write.several("Loop", starts, names, body=_step(write, op, steps, operands))
    stacks, count = results[op.carries :], write("Shape", taken, end=1)
    places = write("Reshape", taken, [-1, 1])
    is_plain = not (op.ends_early or op.reverse or isinstance(active.source, str))
    is_plain = is_plain and bool(np.all(active.source))

    def whole(stack: str, type: Type) -> str:
        """ONNX stacks only the steps that ran, steps first, and without any it has no shape."""
        if not is_plain:
            stack = write("Reshape", stack, write.full_shape(type, [count]), allowzero=1)
            stack = write("ScatterND", write.zeros(type, [active.shape]), places, stack)
        return write("Transpose", stack, perm=[1, 0, *range(2, len(type.shape) + 2)])

    flags = write("Expand", np.array(True), write("Concat", count, [1], axis=0))
    return [
        *results[: op.carries],
        *(whole(stack, value.type) for stack, value in zip(stacks, op.stacked, strict=True)),
        whole(flags, Type((), "bool")),
    ]


def _step(outer: Writer, op: Loop, steps: str, operands: Sequence[OnnxValue]) -> onnx.GraphProto:
    write = outer.inner()
    number, going = write.fresh("number"), write.fresh("going")
    step = write("Gather", steps, number)
    given = [OnnxValue(write.fresh("state"), value.type) for value in op.body.inputs[: op.carries]]
    inputs = [declared(number, "int64", []), declared(going, "bool", [])]
    inputs += [declared_row(write.name(state), state.type) for state in given]
    for place, x in list(enumerate(operands))[op.carries :]:
        type = op.body.inputs[place].type
        given.append(
            OnnxValue(write("Gather", x, step, axis=1), type) if op.is_sequence(place) else x
        )
    results = write.translate(op.body, given)
    goes_on = write.bare(results.pop()) if op.ends_early else going
    outputs: list[tuple[Operand, onnx.ValueInfoProto]] = [
        (goes_on, declared(write.fresh("going"), "bool", [])),
        *((x, declared_row(write.fresh("next"), x.type)) for x in results),
        (step, declared(write.fresh("step"), "int64", [])),
    ]
    return write.subgraph(inputs, outputs)


def when(write: Writer, op: When, picked: OnnxValue, *operands: OnnxValue) -> list[str]:
    """Packing only saves the engines a copy, so packed values are treated like any other."""
    places = write("Reshape", write("NonZero", picked), [-1, 1])
    count = write("Shape", places, end=1)
    types = [value.type for value in op.body.outputs]
    zeros = [write.zeros(type) for type in types]

    def branch(inner: Writer, results: Sequence[Operand]) -> onnx.GraphProto:
        infos = [declared_row(write.fresh("case"), type) for type in types]
        return inner.subgraph([], list(zip(results, infos, strict=True)))

    case = write.inner(rows=count)
    given = [OnnxValue(case("GatherND", x, places), x.type) if x.batched else x for x in operands]
    results: list[Operand] = [
        case("ScatterND", blank, places, x) if x.batched else x
        for blank, x in zip(zeros, case.translate(op.body, given), strict=True)
    ]
    return write.several(
        "If",
        [write("Greater", count, [0])],
        [write.fresh("result") for _ in types],
        then_branch=branch(case, results),
        else_branch=branch(write.inner(), zeros),
    )
