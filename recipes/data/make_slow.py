"""Write the data of `slow-features` and `slow-hierarchy` beside this file."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def logistic_map(steps=10_000):
    """The series, and the force that drives it."""
    time = np.linspace(0, 1, steps, endpoint=False)
    force = np.sin(10 * np.pi * time) + np.sin(22 * np.pi * time) + np.sin(26 * np.pi * time)
    x = np.full(steps, 0.6)
    for step in range(1, steps):
        x[step] = (3.6 + 0.13 * force[step]) * x[step - 1] * (1 - x[step - 1])
    return x, force


def video(frames=1000, side=16):
    """Two gratings with pixel noise, and the phase of the one that wanders more slowly."""
    random = np.random.default_rng(0)
    down, across = np.indices((side, side))
    slow, fast = np.cumsum(random.normal(size=(frames, 2)) * [0.05, 0.5], axis=0).T
    pixels = np.sin(0.5 * across + 0.2 * down + slow[:, None, None])
    pixels += np.sin(0.7 * down - 0.3 * across + fast[:, None, None])
    pixels += random.normal(scale=0.1, size=pixels.shape)
    return np.round(128 + 20 * pixels).astype(np.uint8)[..., None], slow


if __name__ == "__main__":
    table, header = np.column_stack(logistic_map()), "x,true_force"
    np.savetxt(HERE / "logistic-map.csv", table, ["%.8f", "%.4f"], ",", header=header, comments="")
    frames, phase = video()
    np.savez_compressed(HERE / "video.npz", frame=frames, phase=phase)
