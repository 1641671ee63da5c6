"""Write the data of `ring-gan` beside this file."""

from pathlib import Path

import numpy as np

if __name__ == "__main__":
    angles = np.arange(2048) % 8 * np.pi / 4
    centres = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = np.random.default_rng(0).normal(centres, 0.05)
    np.savetxt(Path(__file__).with_name("ring.csv"), points, "%.3f", ",", header="x,y", comments="")
