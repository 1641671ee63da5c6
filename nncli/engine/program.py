"""This module is the entry point of the engines: `Engine.compile` makes a `Program`.

`reference` interprets the graph. `numpy` and `fused` share one compiler, and differ in their passes
and their lowering. `xla` hands the graph to JAX. All kinds of program have these members:

- `bind(inputs, outputs, rows, clock)` returns a function that reads `inputs` and fills `outputs`
  each time it is called. Arrays are contiguous, and batched ones have at least `rows` rows. A timed
  program calls `clock` with None as it starts, and after each step with the step's origin.
- `exchanges` has the size of each array that the program pauses on, in order. If there are any, the
  bound function is a generator of those arrays.
- `copy()` returns a program with its own memory, which can run while this one is paused.
- `arena_bytes` is the size of the memory for intermediate values, apart from packed tokens,
  whose memory follows their number in each batch.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from nncli.engine.arena import TokenArena, aligned_zeros, plan_arena, token_scale
from nncli.engine.codegen import RUNTIME_FUNCTIONS, PythonModule, arena_name
from nncli.engine.fused.lowering import KernelLowering, chained
from nncli.engine.layout import Buffer, Layout
from nncli.engine.lowering import Lowering
from nncli.engine.packed import Chunked, Locate
from nncli.engine.passes.fusion import NUMBERS_AS_OPERANDS
from nncli.engine.passes.pipelines import fused_passes, numpy_passes
from nncli.engine.primitives import Exchange, exchanged_sizes
from nncli.engine.subprograms import CaseRunner, ChunkRunner
from nncli.engine.xla.devices import devices
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Graph, Value
from nncli.ir.interpreter import trace
from nncli.ir.subgraphs import prune
from nncli.ir.types import Array, Origin, Packing, using
from nncli.recipe.recipe import Precision as Precision

if TYPE_CHECKING:
    from nncli.engine.xla.program import XlaProgram

EngineName = Literal["reference", "numpy", "fused", "xla"]
Clock = Callable[[Origin | None], None]

_PROGRAMS: ContextVar[dict[Hashable, Program] | None] = ContextVar("programs", default=None)
_XLA_PROGRAMS: dict[Hashable, Program] = {}  # always kept, as no cache of kernels backs them
_MAX_PROGRAMS = 32


@dataclass(frozen=True)
class Engine:
    """An `Engine` compiles graphs in one of the four ways that `name` may choose."""

    name: EngineName
    timed: bool = False
    """Whether to keep recipe nodes in kernels of their own, and read the clock between steps."""
    device: Literal["cpu", "gpu"] = "cpu"
    """Where `xla` runs."""
    precision: Precision = "float32"
    """The dtype in which `xla` multiplies the float32 operands of products and convolutions."""

    def compile(
        self,
        graph: Graph,
        capacity: int,
        overwrites: Mapping[int, int] | None = None,
        shared: Collection[int] = (),
    ) -> Program:
        """Compile `graph` for batches of up to `capacity` rows.

        `overwrites` maps the index of an output to that of the input that it replaces. `shared` has
        the indices of the outputs that other processes read.
        """
        if self.name == "reference":
            return InterpretedProgram(graph, capacity)
        overwrites = overwrites or {}
        programs = _XLA_PROGRAMS if self.name == "xla" else _PROGRAMS.get()
        if programs is None:
            return self._compile(graph, capacity, overwrites, shared)
        key = self, capacity, tuple(overwrites.items()), tuple(shared), _structure(graph)
        found = programs.pop(key, None) or self._compile(graph, capacity, overwrites, shared)
        programs[key] = found
        for oldest in list(programs)[:-_MAX_PROGRAMS]:
            programs.pop(oldest, None)
        return found.copy()

    def _compile(
        self, graph: Graph, capacity: int, overwrites: Mapping[int, int], shared: Collection[int]
    ) -> Program:
        if self.name != "xla" or exchanged_sizes(graph):  # a jitted function cannot pause
            return CompiledProgram(graph, capacity, self, overwrites, shared)
        device = devices(self.device)[0]
        from nncli.engine.xla.lowering import lower  # JAX is an extra
        from nncli.engine.xla.program import XlaProgram

        return XlaProgram(graph, lower(graph, capacity, self.precision), device, overwrites)


@contextmanager
def reusing_programs() -> Iterator[None]:
    """Compile little inside a `with` block, in which folds and trials build many like graphs.

    Equal graphs share their program, and those that differ only in numbers share their kernels.
    """
    with using(_PROGRAMS, {}), using(NUMBERS_AS_OPERANDS, True):
        yield


def _structure(graph: Graph) -> Hashable:
    """Return a key that two graphs share only if they compile to the same program."""
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    nodes = []
    for node in graph.nodes:
        nodes.append((node.op, node.origin, *(numbers[value] for value in node.inputs)))
        for value in node.outputs:
            numbers[value] = len(numbers)
    types = tuple(value.type for value in graph.inputs)
    return types, tuple(nodes), tuple(numbers[value] for value in graph.outputs)


class InterpretedProgram:
    """An `InterpretedProgram` runs a graph node by node. It is the `reference` engine's."""

    def __init__(self, graph: Graph, capacity: int) -> None:
        self._graph = prune(graph)
        values = (value for node in self._graph.nodes for value in node.outputs)
        self.arena_bytes = sum(Buffer(value.type).bytes(capacity) for value in values)
        self.exchanges = exchanged_sizes(self._graph)

    def copy(self) -> Program:
        return self

    def bind(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        rows: int,
        clock: Clock | None = None,
    ) -> Callable[[], Any]:
        graph = self._graph

        def shaped(value: Value, array: Array) -> Array:
            return np.ndarray(value.type.array_shape(rows), value.type.dtype, array)

        given = list(map(shaped, graph.inputs, inputs))
        wanted = list(map(shaped, graph.outputs, outputs))
        tick = clock or (lambda _: None)

        def pauses() -> Iterator[Array]:
            values = {x: array.copy() for x, array in zip(graph.inputs, given, strict=True)}
            tick(None)
            for node in trace(graph, values, rows):
                tick(node.origin)
                if isinstance(node.op, Exchange):
                    yield values[node.outputs[0]]
            for value, out in zip(graph.outputs, wanted, strict=True):
                np.copyto(out, values[value])

        return pauses if self.exchanges else lambda: next(pauses(), None)


class CompiledProgram:
    """A `CompiledProgram` runs generated Python, which calls NumPy or native kernels."""

    def __init__(
        self,
        graph: Graph,
        capacity: int,
        engine: Engine,
        overwrites: Mapping[int, int],
        shared: Collection[int],
    ) -> None:
        self._graph, self._capacity = graph, capacity
        lowering: type[Lowering]
        if engine.name == "fused":
            graph, lowering = fused_passes(graph, capacity, not engine.timed), KernelLowering
        else:
            graph, lowering = numpy_passes(graph, capacity), Lowering
        self.exchanges = exchanged_sizes(graph)
        self._cases: list[CompiledProgram] = []

        def for_body(op: When | Chunked) -> CaseRunner | ChunkRunner:
            rows = op.size if isinstance(op, Chunked) else capacity
            self._cases.append(program := CompiledProgram(op.body, rows, engine, {}, ()))
            if isinstance(op, Chunked):
                return ChunkRunner(op, program.bind)
            return CaseRunner(op, program.bind, capacity)

        inputs, outputs = _layouts("inputs", graph.inputs), _layouts("outputs", graph.outputs)
        for output, replaced in overwrites.items():
            outputs[output] = inputs[replaced]
        for output in shared:
            outputs[output].buffer.is_shared = True
        lowered = lowering(capacity, for_body)
        lowered.lower_graph(graph, inputs, outputs, Origin())
        offsets, self.arena_bytes = plan_arena(lowered.steps, capacity)
        self._token_bytes: dict[Packing, int] = {}
        for packing in (node.op.packing for node in graph.nodes if isinstance(node.op, Locate)):
            own, self._token_bytes[packing] = plan_arena(lowered.steps, capacity, packing)
            offsets |= own
        self._source = PythonModule(chained(lowered.steps, not engine.timed), offsets, engine.timed)
        self._constants = lowered.constants
        self.check_tokens: Callable[[int], None] = lambda _: None
        """A function that gets the bytes of a batch's packed tokens first, and may refuse them."""
        self._namespace: dict[str, Any] = {}

    def copy(self) -> Program:
        other = copy.copy(self)
        other._namespace = {}
        return other

    def needed_bytes(self, token_share: float) -> int:
        """Return `arena_bytes` and those of the packed tokens, at this share of all positions."""
        return self.arena_bytes + sum(
            size * token_scale(round(token_share * self._capacity * packing.positions))
            for packing, size in self._token_bytes.items()
        )

    @property
    def code(self) -> str:
        """Return all the generated source, for `inspect --code`."""
        kernels = [
            kernel.replace("def kernel(", f"def {name}(")
            for kernel, name in self._source.functions.items()
            if isinstance(kernel, str)
        ]
        return "\n\n".join([*(case.code for case in self._cases), *kernels, self._source.text])

    def bind(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        rows: int,
        clock: Clock | None = None,
    ) -> Callable[[], Any]:
        values = self._graph.inputs + self._graph.outputs
        for value, array in zip(values, [*inputs, *outputs], strict=True):
            # Kernels take bare addresses, so a wrong array would corrupt memory.
            assert rows <= self._capacity and array.flags.c_contiguous
            assert array.dtype == value.type.dtype
            assert array.size >= value.type.size * value.type.array_shape(rows)[0]
        if not self._namespace:
            self._load()
        # `run` holds on to these, as an address does not keep its array alive.
        namespace = self._namespace.copy()
        namespace.update(inputs=tuple(inputs), outputs=tuple(outputs), rows=rows, clock=clock)
        exec(self._module, namespace)
        run: Callable[[], Any] = namespace.pop("run")
        return run

    def _load(self) -> None:
        """Allocate the arena, load the kernels and compile the module, on the first `bind`."""
        namespace: dict[str, Any] = dict(RUNTIME_FUNCTIONS, origins=self._source.origins)
        namespace.update(arena=aligned_zeros(self.arena_bytes, "uint8"), constants=self._constants)
        namespace |= {
            arena_name(x): TokenArena(size, self.check_tokens)
            for x, size in self._token_bytes.items()
        }
        for function, name in self._source.functions.items():
            if isinstance(function, str):
                from nncli.engine.llvm import cache, chains  # LLVM is an extra

                namespace[name] = cache.load_kernel(function)
                namespace["chain"] = chains.chain
            else:
                namespace[name] = function
        self._module = compile(self._source.text, "<nncli program>", "exec")
        self._namespace = namespace


Program: TypeAlias = "InterpretedProgram | CompiledProgram | XlaProgram"


def _layouts(name: str, values: Sequence[Value]) -> list[Layout]:
    return [Layout.packed(Buffer(x.type, f"{name}[{index}]")) for index, x in enumerate(values)]
