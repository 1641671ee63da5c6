"""This module gathers a step's rows, and divides them among shards and devices."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nncli.engine.xla.devices import devices
from nncli.ir.types import Array
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.runtime.runner import split
from nncli.training.steps.protocol import StepSetup


class DeviceBatch(NamedTuple):
    """A `DeviceBatch` has each field of a batch in an array [shards, capacity, ...]."""

    indices: Array
    counts: list[int]
    """The real rows of each shard that has any. Copies of a row fill the other places."""
    fields: dict[str, jax.Array]


class DeviceBatches:
    """`DeviceBatches` supplies the batches of one stage, which all its updates read.

    Shards run one after another, and the devices share the rows of each.
    """

    def __init__(self, setup: StepSetup) -> None:
        self._order, self._rows, self._steps = setup.batches, setup.rows, setup.stage.steps()
        batch = self._order.batch
        # Batch statistics need all rows at once, so shards would save no memory.
        is_whole = any(graph.exchanges for graph in setup.graphs)
        self.shards = 1 if is_whole else min(setup.shards, batch)
        rows = -(-batch // self.shards)
        found = devices(setup.runtime.engine.device)[:rows]
        self.capacity = len(found) * -(-rows // len(found))
        self.is_uniform = self._order.last_batch != "keep" or self._order.rows % batch == 0
        """Whether all batches have the same number of rows."""
        mesh = Mesh(found, ("rows",))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.by_row = NamedSharding(mesh, PartitionSpec(None, "rows"))
        self.needs_transfer = len(found) > 1 or found[0].platform != "cpu"
        """Whether the devices cannot simply read the host's arrays."""
        outputs = [value for graph in setup.graphs for value in graph.outputs]
        self._types = {name: x.type for name, x in fed_inputs(outputs, FeedKind.FIELD).items()}
        self._ready: list[DeviceBatch] = []

    def get(self, indices: Array) -> DeviceBatch:
        """Return the batch of these rows. The last two are at hand."""
        for batch in self._ready:
            if batch.indices.data == indices.data:
                return batch
        del self._ready[:-1]
        self._ready.append(batch := self._gathered(indices))
        return batch

    def prefetch(self, step: int) -> None:
        """Gather the rows of `step` and start their transfer, while the devices are busy."""
        if step < self._steps:
            self.get(self._order.indices(step))

    def _gathered(self, indices: Array) -> DeviceBatch:
        shape, padded, counts = (self.shards, self.capacity), indices, [self.capacity] * self.shards
        if len(indices) < self.shards * self.capacity:
            padded, counts = np.full(shape, indices[0]), []
            for places, (own, _) in zip(padded, split(indices, self.shards), strict=False):
                places[: len(own)] = own
                counts.append(len(own))
        fields = {}
        for name, type in self._types.items():
            # JAX may read an array long after it is given, so none is used twice.
            array = np.empty((padded.size, *type.shape), type.dtype)
            self._rows.gather(name, padded.ravel(), array)
            fields[name] = array.reshape(shape + type.shape)
        on_devices = jax.device_put(fields, self.by_row) if self.needs_transfer else fields
        return DeviceBatch(indices, counts, on_devices)
