"""Measure what a large table costs the recipe from `nncli init`, without training it in full.

    python benchmarks/large_table.py [--rows N] [--columns N] [--steps N] [--keep FOLDER]

It writes a seeded Parquet file of numbers, some blanks, three columns of labels, a date and an
identifier. It drafts a recipe, and trains the first fold for a few steps. So the figure for `train`
is mostly reading, encoding, compiling, scoring and saving. The time for all steps of all folds is
extrapolated. Memory is the largest resident size of a process.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024


def write_table(path: Path, rows: int, count: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    random = np.random.default_rng(0)
    numbers = random.normal(size=(count - 6, rows)).round(4)
    columns = {f"x{place}": values for place, values in enumerate(numbers)}
    columns["x3"] = pa.array(numbers[3], mask=random.random(rows) < 0.05)
    columns["id"] = np.arange(rows)
    columns["day"] = np.datetime64("2020-01-01") + random.integers(0, 1500, rows)
    for name, size in (("region", 8), ("plan", 3), ("device", 20)):
        labels = pa.array([f"{name[:3]}-{number}" for number in range(size)])
        columns[name] = labels.take(random.integers(0, size, rows))
    columns["y"] = np.where(numbers[0] * numbers[1] + numbers[2] > 0, "yes", "no")
    pyarrow.parquet.write_table(pa.table(columns), path)


def measure(*arguments: object) -> None:
    """Run a command, and print its CPU time and peak memory."""
    command = [sys.executable, "-m", "nncli", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * BYTES_IN_MAXRSS
    print(f"{arguments[0]}: {seconds:.0f} CPU seconds, {peak / 1e6:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the table for next time")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        recipe, run = Path(scratch, "net.yaml"), Path(scratch, "run")
        (folder := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if not (table := folder / f"{args.rows}x{args.columns}.parquet").exists():
            with ProcessPoolExecutor(1) as pool:  # a child inherits this process's peak
                pool.submit(write_table, table, args.rows, args.columns).result()
        print(f"{table.name}: {table.stat().st_size / 1e6:,.0f} MB", flush=True)
        measure("init", table, "--target", "y", "--out", recipe)
        sets = f"train.steps={args.steps}", "data.split.fold=0", "engine=fused"
        measure("train", recipe, *(f"--set={each}" for each in sets), "--out", run)
        summary, text = json.loads((run / "summary.json").read_text()), recipe.read_text()
        folds, epochs, batch = map(int, re.findall(r"\b(?:folds|epochs|batch): (\d+)", text))
        steps = folds * epochs * -(-summary["rows"]["train"] // batch)
        seconds = steps * summary["step_ms"] / 1e3
        print(f"all {steps:,} steps of {summary['step_ms']:.2f} ms: {seconds:,.0f} seconds")


if __name__ == "__main__":
    main()
