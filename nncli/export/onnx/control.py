"""This module translates calls, loops and the cases of a switch from the IR to ONNX.

An ONNX condition is one boolean for the whole batch, as is that of an IR loop. A switch chooses
for each row, so its cases gather their rows first.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from nncli.export.onnx.writer import (
    RULES,
    OnnxValue,
    Operand,
    Writer,
    row_value_info,
    rule,
    value_info,
)
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.primitives.call import Call
from nncli.ir.types import Type

RULES[Call] = lambda write, op, *inputs: write.translate(op.body, inputs)


@rule(Loop)
def loop(write: Writer, op: Loop, active: OnnxValue, *operands: OnnxValue) -> list[Operand]:
    """Write an ONNX `Loop` over the steps that the mask `active` marks, as in `jax.lax.scan`.

    Return the final carries, the outputs stacked over the steps, and the mask of the steps taken.
    """
    steps = write("Reshape", write("NonZero", write.without_row_axis(active)), [-1])
    if op.reverse:
        steps = write("Slice", steps, [-1], [np.iinfo(np.int64).min], [0], [-1])
    starts: list[Operand] = [write("Size", steps), np.array(True), *operands[: op.carries]]
    body, outputs = _step(write, op, steps, operands), op.carries + len(op.stacked) + 1
    *results, taken = write.several("Loop", outputs, *starts, body=body)
    stacks, count = results[op.carries :], write("Shape", taken, end=1)
    indices = write("Reshape", taken, [-1, 1])
    is_constant = not isinstance(active.source, str)  # a text names a computed value
    runs_all_steps = is_constant and not (op.ends_early or op.reverse)
    runs_all_steps = runs_all_steps and bool(np.all(active.source))

    def full_stack(stack: str, type: Type) -> str:
        """Scatter a stack to all steps, rows first. ONNX stacks only those that ran."""
        if not runs_all_steps:
            stack = write("Reshape", stack, write.full_shape(type, [count]), allowzero=1)
            stack = write("ScatterND", write.zeros(type, [active.shape]), indices, stack)
        return write("Transpose", stack, perm=[1, 0, *range(2, len(type.shape) + 2)])

    flags = write("Expand", np.array(True), write("Concat", count, [1], axis=0))
    return [
        *results[: op.carries],
        *(full_stack(stack, value.type) for stack, value in zip(stacks, op.stacked, strict=True)),
        full_stack(flags, Type((), "bool")),
    ]


def _step(outer: Writer, op: Loop, steps: str, operands: Sequence[OnnxValue]) -> onnx.GraphProto:
    """Write the loop's body. Its last output is the step's index."""
    write = outer.nested()
    iteration, condition = write.unique_name("iteration"), write.unique_name("condition")
    step = write("Gather", steps, iteration)
    types = [value.type for value in op.body.inputs]
    body_inputs = [OnnxValue(write.unique_name("state"), type) for type in types[: op.carries]]
    inputs = [value_info(iteration, "int64", []), value_info(condition, "bool", [])]
    inputs += [row_value_info(write.name(state), state.type) for state in body_inputs]
    for position, x in list(enumerate(operands))[op.carries :]:
        if op.is_sequence(position):
            x = OnnxValue(write("Gather", x, step, axis=1), types[position])
        body_inputs.append(x)
    results = write.translate(op.body, body_inputs)
    continues = write.without_row_axis(results.pop()) if op.ends_early else condition
    outputs = [
        value_info(write.unique_name("condition"), "bool", []),
        *(row_value_info(write.unique_name("next"), x.type) for x in results),
        value_info(write.unique_name("step"), "int64", []),
    ]
    return write.subgraph(inputs, [continues, *results, step], outputs)


@rule(When)
def when(write: Writer, op: When, picked: OnnxValue, *operands: OnnxValue) -> list[str]:
    """Write an `If` that gathers the `picked` rows, runs the body, and scatters the results.

    A `When` may mark values as packed, with the picked rows first. That only saves the engines a
    copy, so it is ignored here.
    """
    indices = write("Reshape", write("NonZero", picked), [-1, 1])
    count = write("Shape", indices, end=1)
    types = [value.type for value in op.body.outputs]
    zeros = [write.zeros(type) for type in types]

    def branch(nested: Writer, results: Sequence[Operand]) -> onnx.GraphProto:
        infos = [row_value_info(write.unique_name("case"), type) for type in types]
        return nested.subgraph([], results, infos)

    case = write.nested(rows=count)
    body_inputs = [
        OnnxValue(case("GatherND", x, indices), x.type) if x.type.batched else x for x in operands
    ]
    results: list[Operand] = [
        case("ScatterND", zero, indices, x) if x.type.batched else x
        for zero, x in zip(zeros, case.translate(op.body, body_inputs), strict=True)
    ]
    then, otherwise = branch(case, results), branch(write.nested(), zeros)
    has_rows = write("Greater", count, [0])
    return write.several("If", len(types), has_rows, then_branch=then, else_branch=otherwise)
