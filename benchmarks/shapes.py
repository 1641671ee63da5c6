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

    @property
    def flops(self) -> int:
        """Of a step as the model is written, whatever an engine finds to skip."""
        return 2 * self.batch * (2 * self.first + 3 * self.later)


_DECODER = 12 * 128 * 128 + 2 * 64 * 128
_RESIDUALS = 32 * 32 * 16 * 16 * 18 + 2 * 16 * 16 * 32 * (16 * 10 + 32 * 9)
WORKLOADS = {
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


def make_data(workload, rows=ROWS):
    """The target `y`, and then the inputs."""
    _, shape, classes, *_ = WORKLOADS[workload]
    rng = np.random.default_rng(0)
    if workload in ("lstm", "gpt"):
        text = rng.integers(0, VOCAB, (rows, shape[0] + 1))
        return {"y": text[:, 1:].copy(), "x": text[:, :-1].copy()}
    y = rng.integers(0, classes, rows)
    if workload == "gru":
        return {"y": y, "x": rng.integers(0, 2000, (rows, 48)), "n": rng.integers(1, 49, rows)}
    if workload == "wide":
        x = rng.integers(0, 1000, (rows, 26)) + 1000 * np.arange(26)
        return {"y": y, "x": x, "n": rng.standard_normal((rows, 100), dtype=np.float32)}
    return {"y": y, "x": rng.standard_normal((rows, *shape), dtype=np.float32)}
