"""This module assembles a kernel's source and its `Step`, given the lines of its body.

The planners describe each loop of a kernel by an `Axis`, and its threads by a `Partition`. That
depends only on shapes, and never on the number of threads, so results do not either.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.steps import LoopCounter, Pointer, Step
from nncli.ir.types import Origin

ELEMENTS_PER_THREAD = 1 << 15  # with fewer, moving them to another core costs more than it saves
MULTIPLIES_PER_THREAD = 1 << 19
MAX_CHUNKS = 32


class _Portion(Extent):
    """A `_Portion` prints as `length`: the part of the axis that one thread's call computes."""

    def __str__(self) -> str:
        return "length"


class Partition(NamedTuple):
    """A `Partition` divides an axis into at most `parts` parts, in multiples of `unit` elements."""

    extent: Extent
    parts: int
    unit: int = 1
    is_reduction: bool = False
    """Whether the axis is summed over. If so, there are always `parts` chunks, added in order."""

    @property
    def portion(self) -> Extent:
        """Return the axis's extent within one call of the kernel."""
        return _Portion(0) if self.parts > 1 else self.extent

    def around(self, lines: Sequence[str]) -> list[str]:
        """Wrap a kernel's lines in the code that finds this thread's part.

        The lines may use `first` (counted in units), `length` and, in a reduction, `chunk`.
        """
        if not self.is_reduction:
            return [f"first, length = share.span({self.extent}, {self.unit})", *lines]
        head = f"for chunk, first, length in share.chunks({self.extent}, {self.parts}):"
        return [head, *(f"    {line}" for line in lines)]


def chunk_count(limit: int) -> int:
    """Round `limit` down to a power of two, which divides evenly between most machines' cores."""
    return 1 << min(max(limit, 1), MAX_CHUNKS).bit_length() - 1


class Axis(NamedTuple):
    """An `Axis` is one loop of a kernel: its extent, and each array's stride along it.

    Its `repr` is the source of the `Dim` that the compiled kernel loops over.
    """

    extent: Extent
    strides: tuple[int, ...]

    def with_stride(self, array: int, stride: int) -> Axis:
        return Axis(self.extent, (*self.strides[:array], stride, *self.strides[array + 1 :]))

    def __repr__(self) -> str:
        return f"Dim({self.extent}, {self.strides})"


def axes_of(*layouts: Layout) -> list[Axis]:
    """Return the first layout's axes, with each layout's stride along them."""
    stretched = [layout.broadcast(layouts[0].extents).strides for layout in layouts]
    return list(map(Axis, layouts[0].extents, zip(*stretched, strict=True)))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Merge adjacent axes that every array can walk as one, and drop axes of length 1."""
    kept: list[Axis] = []
    for extent, strides in axes:
        spans = tuple(stride * extent.count for stride in strides)
        if kept and not extent.per_row and kept[-1].strides == spans:
            extent *= kept.pop().extent
        if extent != ONE:
            kept.append(Axis(extent, strides))
    return kept


class KernelBuilder:
    """A `KernelBuilder` collects a kernel's parameters, and wraps its body in a function.

    Offsets are passed in as part of the addresses, so that layers of one shape share a kernel.
    """

    def __init__(self, origin: Origin, partition: Partition | None = None) -> None:
        self._origin, self._partition = origin, partition
        self._parameters: dict[Pointer | LoopCounter, str] = {}
        self._starts: dict[str, str] = {}

    def start(self, layout: Layout) -> str:
        """Return the name of a pointer to the layout's first element, at the current loop steps."""
        name = self.parameter(Pointer(layout.buffer, layout.offset))
        if not layout.loop_strides:
            return name
        offsets = [f"{self.parameter(LoopCounter(d))}[0] * {s}" for d, _, s in layout.loop_strides]
        return self._starts.setdefault(" + ".join([name, *offsets]), f"b{len(self._starts)}")

    def parameter(self, argument: Pointer | LoopCounter) -> str:
        """Return the name of the parameter for `argument`, adding one if there is none."""
        return self._parameters.setdefault(argument, f"a{len(self._parameters)}")

    def step(self, name: str, lines: Sequence[str], writes: Sequence[Buffer] = ()) -> Step:
        """Return the step that runs a kernel with these lines as its body."""
        lines = self._partition.around(lines) if self._partition else lines
        pointers = [x for x in self._parameters if isinstance(x, Pointer)]
        dtypes = [
            x.buffer.type.dtype if isinstance(x, Pointer) else "int64" for x in self._parameters
        ]
        head = f"@signature({', '.join(map(repr, dtypes))})\n"
        head += f"def kernel({', '.join(['rows', *self._parameters.values()])}):\n"
        starts = [f"{start} = {code}" for code, start in self._starts.items()]
        source = head + "".join(f"    {line}\n" for line in [*starts, *lines])
        reads = tuple(pointer.buffer for pointer in pointers)
        arguments, parts = tuple(self._parameters), self._partition.parts if self._partition else 1
        return Step(name, source, arguments, reads, tuple(writes), self._origin, parts=parts)


def library_kernel(
    function: str,
    origin: Origin,
    arrays: Sequence[Layout],
    options: Sequence[object],
    partition: Partition | None = None,
    unit_strides: Sequence[int] = (),
    written: int = 0,
) -> Step:
    """Return a kernel that is one call of a `function` of the `llvm` package.

    The function gets the arrays and then the options, and writes `arrays[written]`. `unit_strides`
    has each array's stride between units of the partition. If that cuts a reduction, the first
    array holds the partial results, and its stride is the one between chunks.
    """
    partition = partition if partition and partition.parts > 1 else None
    kernel = KernelBuilder(origin, partition)
    starts = [kernel.start(array) for array in arrays]
    if partition:
        for index, stride in enumerate(unit_strides):
            counter = "chunk" if partition.is_reduction and index == 0 else "first"
            if stride:
                starts[index] += f" + {counter} * {stride}"
    call = f"{function}({', '.join([*starts, *map(str, options)])})"
    return kernel.step(function, [call], [arrays[written].buffer])
