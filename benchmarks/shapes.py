"""This module gives the workloads' batches, synthetic data, and the work in their products."""

from typing import NamedTuple

import numpy as np

VOCAB = 65
ROWS = 4096


class Workload(NamedTuple):
    batch: int
    row: tuple[int, ...]
    classes: int
    first: int
    """Multiplies for one row's forward pass in products on the data, which needs no gradient."""
    later: int
    """The same in all other products."""
    rows: int = ROWS
    frozen: int = 0
    """The same in products with weights that need no gradient."""

    @property
    def flops(self) -> int:
        """Of a step as the model is written, whatever an engine finds to skip."""
        return 2 * self.batch * (2 * (self.first + self.frozen) + 3 * self.later)


_DECODER = 12 * 128 * 128 + 2 * 64 * 128
_RESIDUALS = 32 * 32 * 16 * 16 * 18 + 2 * 16 * 16 * 32 * (16 * 10 + 32 * 9)
SMALL = {
    "tabular": Workload(64, (32,), 4, 32 * 64, 64 * 68),
    "mlp": Workload(128, (784,), 10, 784 * 512, 522 * 256),
    "cnn": Workload(64, (28, 28, 1), 10, 784 * 9 * 32, 196 * 288 * 64 + 3146 * 128),
    "lstm": Workload(32, (64,), VOCAB, 0, 64 * (320 * 1024 + 256 * VOCAB)),
    "cell": Workload(32, (100, 8), 4, 100 * 8 * 128, 100 * 64 * 128 + 64 * 4),
    "gpt": Workload(12, (64,), VOCAB, 0, 64 * (4 * _DECODER + 128 * VOCAB)),
    "resnet": Workload(32, (32, 32, 3), 10, 32 * 32 * 27 * 16, _RESIDUALS + 64 * 10),
    "gru": Workload(64, (48,), 8, 0, 48 * 192 * 384 + 128 * 8),
    "wide": Workload(256, (26,), 4, 100 * 256, (416 + 260) * 256),
}

SEPARABLE = [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1), (256, 512, 2)]
SEPARABLE += [(512, 512, 1)] * 5
"""The channels, filters and stride of each block of `mobilenet`."""


def _decoder(tokens, width, layers, words):
    return tokens * (layers * (12 * width + 2 * tokens) * width + width * words)


def _mobilenet(side):
    multiplies = 512 * 10
    for channels, filters, stride in SEPARABLE:
        side //= stride
        multiplies += side * side * channels * (9 + filters)
    return multiplies


# Each stage after the first has a quarter of the pixels, and twice the channels.
_RESNET18 = 56 * 56 * 64 * 64 * (36 + 3 * 32) + 512 * 10
LARGE = {
    "large_mlp": Workload(256, (2048,), 10, 2048 * 4096, (4096 + 10) * 2048),
    "embedding": Workload(256, (26,), 4, 0, (832 + 260) * 256, rows=1 << 16),
    "gpt2": Workload(4, (128,), 50257, 0, _decoder(128, 768, 6, 50257), rows=64),
    "gpt2_lora": Workload(4, (128,), 50257, 0, 0, 64, _decoder(128, 768, 6, 50257)),
    "long": Workload(2, (2048,), VOCAB, 0, _decoder(2048, 128, 4, VOCAB), rows=64),
    "resnet18": Workload(16, (224, 224, 3), 10, 112 * 112 * 147 * 64, _RESNET18, rows=64),
    "mobilenet": Workload(16, (128, 128, 3), 10, 64 * 64 * 27 * 32, _mobilenet(64), rows=128),
}
WORKLOADS = SMALL | LARGE


def make_data(workload, rows=None):
    """The target `y`, and then the inputs."""
    _, shape, classes, *_ = WORKLOADS[workload]
    rng, rows = np.random.default_rng(0), rows or WORKLOADS[workload].rows
    if workload in ("lstm", "gpt", "gpt2", "gpt2_lora", "long"):
        text = rng.integers(0, classes, (rows, shape[0] + 1))
        return {"y": text[:, 1:].copy(), "x": text[:, :-1].copy()}
    y = rng.integers(0, classes, rows)
    if workload == "gru":
        return {"y": y, "x": rng.integers(0, 2000, (rows, 48)), "n": rng.integers(1, 49, rows)}
    if workload == "embedding":
        return {"y": y, "x": rng.integers(0, 1_000_000, (rows, *shape))}
    if workload == "wide":
        x = rng.integers(0, 1000, (rows, 26)) + 1000 * np.arange(26)
        return {"y": y, "x": x, "n": rng.standard_normal((rows, 100), dtype=np.float32)}
    return {"y": y, "x": rng.standard_normal((rows, *shape), dtype=np.float32)}
