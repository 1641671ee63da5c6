"""`Writer` translates IR nodes into ONNX nodes, and has the helpers that the rules use.

As in the engines, every tensor has a leading row axis, of length 1 if it is unbatched.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nncli.diagnostics import NncliError, Report
from nncli.ir import ops
from nncli.ir.graph import Graph, Node, Primitive, Value
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.composite import Composite
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.views import Broadcast, View
from nncli.ir.subgraphs import argument
from nncli.ir.types import ORIGIN, Array, Batched, Shape, Type, using


@dataclass(frozen=True, eq=False)
class OnnxValue:
    """An `OnnxValue` is a tensor of the file, with the IR type of one row."""

    source: str | Array
    """Its name in the file, or its value if that is a constant."""
    type: Type

    @property
    def shape(self) -> Shape:
        return self.type.shape


Source = str | Array
Operand = OnnxValue | Source | Sequence[int]
Declarations = Sequence[onnx.ValueInfoProto]
Rule = Callable[..., Any]
"""A rule maps `(writer, op, *operands)` to an `OnnxValue`, a `Source`, or a list of them.

The operands of an elementwise primitive come with equal ranks, so they broadcast as in the IR.
"""
RULES: dict[type[Primitive], Rule] = {}
"""The rule of each IR primitive. Export refuses a node that has any other primitive."""


def rule(*primitives: type[Primitive]) -> Callable[[Rule], None]:
    """Register the decorated function as the rule of `primitives`."""
    return lambda function: RULES.update(dict.fromkeys(primitives, function))


def lowering(primitive: type[Primitive]) -> Callable[[Callable[..., Value]], None]:
    """Register a function of `(op, *values)` that defines `primitive` by other IR operations."""

    def register(function: Callable[..., Value]) -> None:
        RULES[primitive] = lambda write, op, *inputs: write.lower(partial(function, op), *inputs)

    return register


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def value_info(name: str, dtype: str, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def row_value_info(name: str, type: Type, rows: str | None = None) -> onnx.ValueInfoProto:
    """Declare a tensor of `type` with its row axis. `rows` names that axis if it is batched."""
    return value_info(name, type.dtype, [rows if type.batched else 1, *type.shape])


def _key(array: Array) -> tuple[str, Shape, bytes]:
    return array.dtype.name, array.shape, array.tobytes()


@dataclass
class Writer:
    """A `Writer` collects the nodes of one ONNX graph. `write(kind, *inputs)` adds a node."""

    rows: str = ""
    """The name of the one-element tensor that holds the number of rows."""
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[tuple[str, Shape, bytes], onnx.TensorProto] = field(default_factory=dict)
    serials: Iterator[int] = field(default_factory=itertools.count)
    refusals: Report = field(default_factory=Report)
    """The errors about operations that have no ONNX form."""

    def nested(self, rows: str | None = None) -> Writer:
        """Return a writer for a subgraph, which shares this one's names and constants."""
        return replace(self, rows=rows or self.rows, nodes=[])

    def unique_name(self, kind: str) -> str:
        """Return a new name with the recipe node's path, for viewers and a runtime's errors."""
        return f"{ORIGIN.get().path}/{kind}_{next(self.serials)}"

    def name(self, x: Operand) -> str:
        """Return an operand's name. An array or a list becomes a constant of the file."""
        source = x.source if isinstance(x, OnnxValue) else x
        if isinstance(source, str):
            return source
        array = source if isinstance(source, np.ndarray) else np.array(source, np.int64)
        if (key := _key(array)) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self.unique_name("constant"))
        return self.constants[key].name

    def shared(self, matrix: Source) -> Source:
        """Transpose a constant that the file has already, so that a tied weight is stored once."""
        if isinstance(matrix, str) or _key(matrix.T) not in self.constants:
            return matrix
        return self("Transpose", matrix.T, perm=[1, 0])

    def several(self, kind: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs, and return their names."""
        outputs = [self.unique_name(kind) for _ in range(count)]
        names = list(map(self.name, inputs))
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def __call__(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def subgraph(
        self, inputs: Declarations, results: Sequence[Operand], outputs: Declarations
    ) -> onnx.GraphProto:
        """Make a graph of the nodes written so far. `outputs` declares its `results`."""
        # An output must be made by a node of its own graph.
        for value, info in zip(results, outputs, strict=True):
            name = self.unique_name("Identity")
            self.nodes.append(helper.make_node("Identity", [self.name(value)], [info.name], name))
        return helper.make_graph(self.nodes, self.unique_name("graph"), inputs, outputs)

    def translate(self, graph: Graph, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
        """Write the nodes of an IR graph, and return its outputs."""
        written = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            with using(ORIGIN, node.origin):
                results = self._results(node, [written[value] for value in node.inputs])
            for value, result in zip(node.outputs, results, strict=True):
                source = result.source if isinstance(result, OnnxValue) else result
                written[value] = OnnxValue(source, value.type)
        return [written[value] for value in graph.outputs]

    def _results(self, node: Node, inputs: Sequence[OnnxValue]) -> Sequence[OnnxValue | Source]:
        """Write one node by its rule. A cheap operation on constants is computed now instead."""
        op, constants = node.op, [x.source for x in inputs if not isinstance(x.source, str)]
        is_cheap = isinstance(op, View | Elementwise) and not isinstance(op, Broadcast)
        if is_cheap and len(constants) == len(inputs):
            arguments = tuple(argument(x.type) for x in inputs)
            return interpret(Graph(arguments, Node(op, arguments).outputs), constants, rows=1)
        if isinstance(op, Composite):
            return self.translate(op.defined(*(x.type for x in inputs)), inputs)
        with self.refusals.catching(node.origin.span):
            if type(op) not in RULES:  # a subclass may compute anything
                raise NncliError(
                    f"cannot export `{node.origin.path}`: its operation `{op.name}` "
                    "has no ONNX form",
                    help="build the node from other layers, or keep it out of `outputs`",
                )
            if isinstance(op, Elementwise):
                inputs = [self.aligned(x, len(node.outputs[0].shape)) for x in inputs]
            result = RULES[type(op)](self, op, *inputs)
            return result if isinstance(result, list) else [result]
        return [self.unique_name("refused") for _ in node.outputs]

    def lower(self, function: Callable[..., Value], *inputs: OnnxValue) -> OnnxValue:
        """Write a function of IR values, which expresses one operation by others."""
        arguments = tuple(argument(x.type) for x in inputs)
        return self.translate(Graph(arguments, (function(*arguments),)), inputs)[0]

    def reshaped(self, x: OnnxValue, shape: Sequence[int]) -> OnnxValue:
        return self.lower(partial(ops.reshape, shape=shape), x)

    def transposed(self, x: OnnxValue, order: Sequence[int]) -> OnnxValue:
        return self.lower(partial(ops.transpose, axes=order), x)

    def aligned(self, x: OnnxValue, rank: int) -> OnnxValue:
        """Add axes after the row axis up to `rank`, so that broadcasting aligns the row axes."""
        return self.reshaped(x, (1,) * (rank - len(x.shape)) + x.shape)

    def without_row_axis(self, x: OnnxValue) -> Source:
        """Remove the row axis of an unbatched tensor."""
        return self("Squeeze", x, [0]) if isinstance(x.source, str) else x.source[0, ...]

    def full_shape(self, type: Type, before: Sequence[Operand] = ()) -> str:
        """Write the run-time shape of `type` with its row axis, after the sizes `before`."""
        rows: Operand = self.rows if type.batched else [1]
        return self("Concat", *before, rows, *filter(None, [type.shape]), axis=0)

    def expanded(self, x: OnnxValue, shape: Shape, batched: Batched) -> OnnxValue:
        """Broadcast `x` to a row `shape`, and to all rows if `batched`."""
        type = Type(shape, x.type.dtype, batched or x.type.batched)
        if type == x.type:
            return x
        return OnnxValue(self("Expand", self.aligned(x, len(shape)), self.full_shape(type)), type)

    def zeros(self, type: Type, before: Sequence[Operand] = ()) -> str:
        return self("Expand", np.zeros((), type.dtype), self.full_shape(type, before))

    def cast(self, x: Operand, dtype: str) -> str:
        return self("Cast", x, to=element_type(dtype))
