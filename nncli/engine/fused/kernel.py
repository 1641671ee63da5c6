"""What the source of every kernel has in common: its parameters, and axes with their strides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nncli.engine.layout import ONE, Buffer, Extent, Layout
from nncli.engine.steps import LoopStep, Pointer, Step
from nncli.ir.types import Origin


class Axis(NamedTuple):
    """It prints as the source of the generators' own `Axis`."""

    extent: Extent
    strides: tuple[int, ...]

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
        parts: int = 1,
    ) -> Step:
        pointers = [x for x in self._parameters if isinstance(x, Pointer)]
        dtypes = [
            x.buffer.type.dtype if isinstance(x, Pointer) else "int64" for x in self._parameters
        ]
        names = ["rows", *self._parameters.values(), *["share"] * (parts > 1)]
        head = f"@taking({', '.join(map(repr, dtypes + ['int64'] * (parts > 1)))})\n"
        head += f"def kernel({', '.join(names)}):\n"
        starts = [f"{start} = {code}" for code, start in self._starts.items()]
        source = head + "".join(f"    {line}\n" for line in [*starts, *lines])
        reads = tuple(pointer.buffer for pointer in pointers)
        return Step(
            name, source, tuple(self._parameters), reads, tuple(writes), origin, parts=parts
        )


def generated(
    generator: str,
    origin: Origin,
    arrays: Sequence[Layout],
    *options: object,
    written: int = 0,
    parts: int = 1,
) -> Step:
    """A kernel that is one call of a generator."""
    kernel = Kernel()
    arguments = ", ".join(
        [*map(kernel.start, arrays), *map(str, options), *["share"] * (parts > 1)]
    )
    return kernel.step(
        generator, [f"{generator}({arguments})"], [arrays[written].buffer], origin, parts
    )
