"""The zeros that `grad` adds to a node inside a loop, switch or clone.

The container is built a second time with them. The derivative by the zeros is then the derivative
by that node, at each step or slice.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from nncli.ir import ops
from nncli.ir.graph import Value


@dataclass(frozen=True)
class Perturbation:
    """A `Perturbation` tells a build to add `zeros()` to the node at `path`."""

    path: str
    zeros: Callable[[], Value]
    """The function that returns the zeros of the step or slice being built."""

    def narrowed(self, pick: Callable[[Value], Value]) -> Perturbation:
        """Return the perturbation for a body, whose zeros `pick` takes from the outer ones."""
        return replace(self, zeros=lambda: pick(self.zeros()))

    def in_copy(self, clone: str, number: int, index: Value) -> Perturbation:
        """Return the perturbation for one copy of a clone, whose slice has this `index`.

        All copies share one graph, so each adds the zeros, masked to the wanted copy.
        """
        wanted, dot, rest = self.path.removeprefix(f"{clone}.").partition(".")
        if not (self.path.startswith(f"{clone}.") and wanted.isdigit()):
            return self
        masked = self.narrowed(lambda zeros: ops.mask(ops.equal(index, int(wanted)), zeros))
        return replace(masked, path=f"{clone}.{number}{dot}{rest}")
