"""What the source of every kernel has in common: its parameters, and axes with their strides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nncli.engine.fused.partitioning import Split
from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.steps import LoopStep, Pointer, Step
from nncli.ir.types import Origin


class Axis(NamedTuple):
    """It prints as the source of the generators' own `Axis`."""

    extent: Extent
    strides: tuple[int, ...]

    def with_stride(self, array: int, stride: int) -> Axis:
        return Axis(self.extent, (*self.strides[:array], stride, *self.strides[array + 1 :]))

    def __repr__(self) -> str:
        return f"Axis({self.extent}, {self.strides})"


def axes_of(*layouts: Layout) -> list[Axis]:
    """The first layout's axes, with each layout's stride along them."""
    stretched = [layout.broadcast(layouts[0].extents).strides for layout in layouts]
    return list(map(Axis, layouts[0].extents, zip(*stretched, strict=True)))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Neighbours that every array walks as one become one, and axes of 1 go."""
    kept: list[Axis] = []
    for extent, strides in axes:
        spans = tuple(stride * extent.count for stride in strides)
        if kept and not extent.per_row and kept[-1].strides == spans:
            extent *= kept.pop().extent
        kept += [Axis(extent, strides)] * (extent != ONE)
    return kept


class Kernel:
    """Offsets are left to the caller, so that layers of one shape share their kernels."""

    def __init__(self) -> None:
        self._parameters: dict[Pointer | LoopStep, str] = {}
        self._starts: dict[str, str] = {}

    def start(self, layout: Layout) -> str:
        """The name of the memory from the layout's first entry on, at the loops' present steps."""
        name = self.parameter(Pointer(layout.buffer, layout.offset))
        if not layout.drift:
            return name
        moves = [f"{self.parameter(LoopStep(at))}[0] * {stride}" for at, _, stride in layout.drift]
        return self._starts.setdefault(" + ".join([name, *moves]), f"b{len(self._starts)}")

    def parameter(self, argument: Pointer | LoopStep) -> str:
        return self._parameters.setdefault(argument, f"a{len(self._parameters)}")

    def step(
        self,
        name: str,
        lines: Sequence[str],
        writes: Sequence[Buffer],
        origin: Origin,
        split: Split | None = None,
    ) -> Step:
        lines = split.around(lines) if split else lines
        pointers = [x for x in self._parameters if isinstance(x, Pointer)]
        dtypes = [
            x.buffer.type.dtype if isinstance(x, Pointer) else "int64" for x in self._parameters
        ]
        head = f"@taking({', '.join(map(repr, dtypes))})\n"
        head += f"def kernel({', '.join(['rows', *self._parameters.values()])}):\n"
        starts = [f"{start} = {code}" for code, start in self._starts.items()]
        source = head + "".join(f"    {line}\n" for line in [*starts, *lines])
        reads = tuple(pointer.buffer for pointer in pointers)
        arguments, parts = tuple(self._parameters), split.parts if split else 1
        return Step(name, source, arguments, reads, tuple(writes), origin, parts=parts)


def generated(
    generator: str,
    origin: Origin,
    arrays: Sequence[Layout],
    options: Sequence[object],
    split: Split | None = None,
    moves: Sequence[int] = (),
    written: int = 0,
) -> Step:
    """A kernel that is one call of a generator.

    `moves` has each array's stride from one unit of the split to the next. For the first array of
    a split sum, it is that from one piece to the next.
    """
    kernel, split = Kernel(), split if split and split.parts > 1 else None
    starts = [kernel.start(array) for array in arrays]
    for at, move in enumerate(moves) if split else ():
        counter = "piece" if split and split.is_summed and not at else "first"
        starts[at] += f" + {counter} * {move}" * bool(move)
    call = f"{generator}({', '.join([*starts, *map(str, options)])})"
    return kernel.step(generator, [call], [arrays[written].buffer], origin, split)
