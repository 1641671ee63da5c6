"""This module keeps the weights of one stage on the devices, and their average for `train.ema`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import jax
import numpy as np
from jax.sharding import Sharding

from nncli.engine.xla.context import jax_settings, reporting_out_of_memory
from nncli.engine.xla.devices import devices
from nncli.engine.xla.lowering import lower
from nncli.engine.xla.program import on_device
from nncli.ir.graph import Graph, Value
from nncli.ir.types import Array
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import Feeds
from nncli.runtime.weights import FlatLayout
from nncli.training.steps.average import average_graph, averaged_paths
from nncli.training.steps.protocol import StepSetup


@contextmanager
def using_devices() -> Iterator[None]:
    with jax_settings(), reporting_out_of_memory():
        yield


class DeviceWeights:
    """`DeviceWeights` holds a copy of each tensor on every device, with a row axis of 1.

    Steps replace the arrays in `changing`, and the host's `Weights` lag until `download`.
    """

    def __init__(self, setup: StepSetup, sharding: Sharding) -> None:
        self._runtime, self._sharding = setup.runtime, sharding
        self._paths = dict.fromkeys(setup.runtime.weights.changing_paths(setup.stage.trainable))
        self._constants: dict[Feed, jax.Array] = {}
        self.changing: dict[str, jax.Array] = {}
        self._is_ahead = False
        self.upload()

    @using_devices()
    def put(self, array: Array) -> jax.Array:
        """Return a copy on the devices that a step may overwrite. On a CPU, JAX may make none."""
        return jax.device_put(array.copy(), self._sharding)

    @using_devices()
    def constants(self, inputs: Iterable[Value]) -> dict[str, jax.Array]:
        """Return those of the inputs' tensors that never change, each of which is sent once."""
        found, feeds = {}, Feeds(self._runtime, 1)
        first = devices(self._runtime.engine.device)[0]
        for value in inputs:
            kind, path = feed = Feed.of(value)
            if kind in (FeedKind.TENSOR, FeedKind.MAPPED) and path not in self.changing:
                if feed not in self._constants:
                    resident = feeds.resident(value)  # which evaluation reads too
                    assert resident
                    array = on_device(resident, feeds[value], first)
                    self._constants[feed] = jax.device_put(array, self._sharding)
                found[path] = self._constants[feed]
        return found

    def upload(self) -> None:
        self.begin_change()
        self.changing.clear()  # or the devices would hold both
        self.changing |= {path: self.put(self._runtime.weights[path][None]) for path in self._paths}
        self._is_ahead = False

    def begin_change(self) -> None:
        """Take `changing` back from evaluation, before its arrays are donated or replaced."""
        if not self._is_ahead:
            self._runtime.weights.drop_copies(self._paths)
            self._is_ahead = True

    @using_devices()
    def download(self) -> None:
        """Bring the host up to date, and let evaluation read the first device's arrays."""
        if self._is_ahead:
            host, device = self._runtime.weights, self._runtime.engine.device
            host.assign(jax.device_get(self.changing))
            for path, array in self.changing.items():
                host.resident(path, device, as_stored=False).copy = array.addressable_data(0)
            self._is_ahead = False

    @using_devices()
    def flattened(self, arrays: Mapping[str, jax.Array], layout: FlatLayout) -> Array:
        """Return tensors' arrays as one on the host, with zeros for those that are absent."""
        flat = np.zeros(layout.size, self._runtime.weights.dtype)
        for path, array in arrays.items():
            layout.view(flat, path)[:] = np.asarray(array).ravel()
        return flat

    def unflatten(self, flat: Array, layout: FlatLayout, arrays: dict[str, jax.Array]) -> None:
        """Replace `arrays` by their parts of a result of `flattened`."""
        for path, array in arrays.items():
            arrays[path] = self.put(layout.view(flat, path).reshape(array.shape))


class DeviceAverage:
    """A `DeviceAverage` is a `WeightAverage` that stays on the devices."""

    def __init__(self, setup: StepSetup, decay: float, weights: DeviceWeights) -> None:
        host, paths, self._weights = setup.runtime.weights, averaged_paths(setup), weights
        self._arrays = {x: weights.put(host[x][None]) for x in host.layout.slices if x in paths}
        self._layout = FlatLayout({path: x.size for path, x in self._arrays.items()})
        averaged = partial(_averaged, average_graph(decay, host.dtype))
        self._averaged = jax.jit(averaged, donate_argnums=0)

    @using_devices()
    def update(self) -> None:
        current = [self._weights.changing[path] for path in self._arrays]
        averaged = self._averaged([*self._arrays.values()], current)
        self._arrays = dict(zip(self._arrays, averaged, strict=True))

    def swap(self) -> None:
        self._weights.begin_change()
        current = self._weights.changing
        for path, average in self._arrays.items():
            self._arrays[path], current[path] = current[path], average
        self._weights.download()

    def saved(self) -> Array:
        return self._weights.flattened(self._arrays, self._layout)

    def load(self, flat: Array) -> None:
        self._weights.unflatten(flat, self._layout, self._arrays)


def _averaged(
    graph: Graph, averages: Sequence[jax.Array], weights: Sequence[jax.Array]
) -> list[jax.Array]:
    return [
        lower(graph, x.size)([average.ravel(), x.ravel()], x.size)[0][0].reshape(x.shape)
        for average, x in zip(averages, weights, strict=True)
    ]
