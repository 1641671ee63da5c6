"""Measure how many new rows of public tables lie inside `predict --interval`.

    pip install pandas pooch
    python -m benchmarks.intervals [TABLE ...] [--data FOLDER] [--level 0.9] [--splits 3]

A random 35% of each table is kept from the run. The model has two layers of 64 units, and trains
once with a validation split and once with folds. A figure is a percentage, as the mean over splits.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import nncli
from benchmarks.public_tables import CHOOSING, read_table

TABLES = ("abalone", "bike", "concrete", "gems", "house", "parkinsons")
SPLITS = {"valid: 0.2": {"valid": 0.2}, "folds: 5": {"folds": 5}}


def coverage(frame: pd.DataFrame, target: str, split: dict, level: float, seed: int) -> float:
    shuffled, end = frame.sample(frac=1, random_state=seed), int(0.65 * len(frame))
    fields = {"x": {"type": "features"}, target: {"type": "number", "normalize": "standard"}}
    recipe = {
        "seed": seed,
        "data": {"train": "known.csv", "split": split, "fields": fields},
        "model": {
            "hidden": {"type": "dense", "units": 64, "activation": "relu", "repeat": 2},
            "estimate": {"type": "dense", "units": 1},
        },
        "outputs": {target: "estimate"},
        "train": {
            "epochs": 40 if len(frame) < 3000 else 12,
            "batch": 64,
            "optimizer": {"type": "adamw", "lr": 0.004},
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        shuffled[:end].to_csv(Path(scratch, "known.csv"), index=False)
        shuffled[end:].to_csv(new := Path(scratch, "new.csv"), index=False)
        (path := Path(scratch, "net.yaml")).write_text(json.dumps(recipe))
        found = nncli.train(path, Path(scratch, "run")).predict(new, interval=level)
    inside = shuffled[end:][target].between(found[f"{target}_lower"], found[f"{target}_upper"])
    return 100 * inside.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--level", type=float, default=0.9)
    parser.add_argument("--splits", type=int, default=3, help="for tables of under 3,000 rows")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nncli.NncliWarning)
    print(f"{'':12}", *(f"{name:>12}" for name in SPLITS))
    for name in options.tables:
        frame, target = read_table(name, options.data), CHOOSING[name].target
        seeds = range(options.splits if len(frame) < 3000 else 1)
        means = (
            np.mean([coverage(frame, target, split, options.level, seed) for seed in seeds])
            for split in SPLITS.values()
        )
        print(f"{name:12}", *(f"{mean:12.1f}" for mean in means), flush=True)


if __name__ == "__main__":
    main()
