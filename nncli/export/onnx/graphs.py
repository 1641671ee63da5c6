"""This module translates an IR graph into an ONNX model: inputs, nodes, constants and outputs."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from nncli import __version__
from nncli.diagnostics import NncliError
from nncli.export.onnx import arithmetic, control, movement, products  # noqa: F401 (for the rules)
from nncli.export.onnx.writer import OnnxValue, Writer, row_value_info
from nncli.ir.graph import Graph, Value

OPSET, IR_VERSION = 18, 9  # onnx's own defaults run ahead of the runtimes
BATCH = "batch"
_MAX_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the nodes


def onnx_model(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], row_numbers: Value | None = None
) -> onnx.ModelProto:
    """Build the model. `row_numbers`, if the graph reads it, gets each row's index in the batch.

    At least one input must be batched, because it gives the batch size.
    """
    first = next(name for name, value in inputs.items() if value.type.batched)
    write = Writer()
    write.rows = write("Shape", first, end=1)
    given = {value: OnnxValue(name, value.type) for name, value in inputs.items()}
    if row_numbers:
        numbers = write("Range", np.array(0), write("Squeeze", write.rows), np.array(1))
        given[row_numbers] = OnnxValue(numbers, row_numbers.type)
    results = write.translate(Graph(tuple(given), tuple(outputs.values())), list(given.values()))
    write.refusals.raise_errors()

    declared = [row_value_info(name, x.type, BATCH) for name, x in inputs.items()]
    returned = [row_value_info(name, x.type, BATCH) for name, x in outputs.items()]
    graph = write.subgraph(declared, results, returned)
    read = _drop_dead_nodes(graph)
    kept = {key: x for key, x in write.constants.items() if x.name in read}
    if (size := sum(len(content) for *_, content in kept)) > _MAX_BYTES:
        raise NncliError(
            f"the tensors take {size / 2**30:.1f} GiB, and an ONNX file holds 2",
            help="export a smaller model, or this one with `--set dtype=float32`",
        )
    graph.initializer.extend(kept.values())
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nncli",
        producer_version=__version__,
    )


def _drop_dead_nodes(graph: onnx.GraphProto) -> set[str]:
    """Drop the nodes that no output needs, and return the names that the others read."""
    read = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[index]
            continue
        read.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                read |= _drop_dead_nodes(attribute.g)
    return read
