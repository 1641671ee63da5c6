"""This module gives a lowered graph the interface of the other engines' programs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from nncli.engine.resident import Resident
from nncli.engine.xla.context import jax_settings, reporting_out_of_memory
from nncli.engine.xla.lowering import Lowered
from nncli.ir.graph import Graph
from nncli.ir.types import Array, Shape


class XlaProgram:
    """An `XlaProgram` is one jitted function for any number of rows up to its capacity."""

    arena_bytes = 0  # XLA plans its own memory
    exchanges: Sequence[int] = ()

    def __init__(
        self, graph: Graph, lowered: Lowered, device: jax.Device, overwrites: Mapping[int, int]
    ) -> None:
        self._graph, self._lowered, self._overwrites = graph, lowered, overwrites
        self._device, sharding = device, jax.sharding.make_single_device_sharding(device)
        is_static = lowered.prefers_static_rows or lowered.capacity == 1
        count = len(graph.inputs)

        def function(rows: Any, donated: dict[int, jax.Array], read: dict[int, jax.Array]) -> Any:
            given = donated | read
            return lowered([given[at] for at in range(count)], rows)

        self._function = jax.jit(
            function,
            in_shardings=sharding,
            out_shardings=sharding,
            static_argnums=(0,) if is_static else (),
            donate_argnums=1,
        )

    def copy(self) -> Self:
        return self

    def bind(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        rows: int,
        clock: object = None,
        residents: Mapping[int, Resident] = {},
    ) -> Callable[[], Any]:
        """The inputs at the indices in `residents` are sent once, and the others in each run."""
        graph, capacity = self._graph, self._lowered.capacity
        shapes = [x.type.array_shape(capacity) for x in graph.inputs]
        kept = {y: x for y, x in self._overwrites.items() if x in residents}
        pairs = enumerate(zip(graph.outputs, outputs, strict=True))
        wanted = {
            at: np.ndarray(y.type.array_shape(rows), y.type.dtype, out)
            for at, (y, out) in pairs
            if at not in kept
        }

        def sent(at: int) -> Any:
            if (resident := residents.get(at)) is None:
                return _padded(inputs[at], shapes[at])
            return on_device(resident, inputs[at], self._device, may_alias=at not in kept.values())

        def run() -> None:
            with jax_settings(), reporting_out_of_memory():
                read = {at: sent(at) for at in range(len(inputs))}
                donated = {at: read.pop(at) for at in kept.values()}
                for at in donated:
                    residents[at].copy = None  # in case the run fails, having used it up
                results, failed = self._function(rows, donated, read)
                for output, at in kept.items():
                    residents[at].copy = results[output]
                failed, *found = jax.device_get([failed, *(results[at] for at in wanted)])
            self._lowered.raise_if(failed)
            for out, result in zip(wanted.values(), found, strict=True):
                np.copyto(out, result[: len(out)])

        return run


def on_device(
    resident: Resident, array: Array, device: jax.Device, may_alias: bool = True
) -> jax.Array:
    """Return the device's copy of an array. On a CPU, `may_alias` lets it share the memory."""
    if resident.copy is None:
        resident.copy = jax.device_put(array, device, may_alias=may_alias)
    return resident.copy


def _padded(array: Array, shape: Shape) -> Array:
    """Return the start of a contiguous array in this shape, with zeros for the rows it lacks."""
    flat, size = array.reshape(-1), math.prod(shape)
    return (flat[:size] if len(flat) >= size else np.pad(flat, (0, size - len(flat)))).reshape(
        shape
    )
