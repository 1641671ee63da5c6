"""Measure the time and peak memory from a large CSV to its first training step.

    python benchmarks/large_table.py [--rows N] [--keep FOLDER]

It writes two seeded tables of 20 columns, drafts a recipe for each with `nncli init`, and trains
that for one step. The time is the whole command's, so it also covers start-up, the scoring of the
validation and test rows, and saving the run. Memory is the largest resident size of a process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.table import Table

ONE_STEP = ("--set=train.steps=1", "--set=data.split.folds=null", "--set=data.split.valid=0.05")

BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024


def write_table(path: Path, rows: int, mixed: bool) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    numbers = random.normal(size=(19, rows)).round(4)
    columns = {f"x{place}": values for place, values in enumerate(numbers)}
    columns["y"] = (numbers[0] * numbers[1] + numbers[2]).round(4)
    if mixed:
        del columns["x14"], columns["x15"], columns["x16"], columns["x17"], columns["x18"]
        columns["x3"] = pa.array(numbers[3], mask=random.random(rows) < 0.05)
        columns["id"] = np.arange(rows)
        columns["day"] = np.datetime64("2020-01-01") + random.integers(0, 1500, rows)
        for name, count in (("region", 8), ("plan", 3), ("device", 20)):
            labels = pa.array([f"{name[:3]}-{number}" for number in range(count)])
            columns[name] = labels.take(random.integers(0, count, rows))
        columns["y"] = np.where(columns["y"] > 0, "yes", "no")
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), path, options)


def measure(*arguments: object) -> tuple[float, int]:
    """A command's seconds and peak bytes."""
    command = [sys.executable, "-m", "nncli", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * BYTES_IN_MAXRSS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the tables for next time")
    args = parser.parse_args()

    results = Table("table", "MB", "command", "seconds", "peak MB", "peak over size")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("numbers", "mixed"):
            table, recipe = folder / f"{name}-{args.rows}.csv", Path(scratch, f"{name}.yaml")
            if not table.exists():
                with ProcessPoolExecutor(1) as pool:  # a child inherits this process's peak
                    pool.submit(write_table, table, args.rows, name == "mixed").result()
            size = table.stat().st_size
            for command in (
                ["init", table, "--target", "y", "--out", recipe],
                ["train", recipe, *ONE_STEP, "--out", Path(scratch, name)],
            ):
                seconds, peak = measure(*command)
                figures = f"{seconds:.1f}", f"{peak / 1e6:.0f}", f"{peak / size:.2f}"
                results.add_row(name, f"{size / 1e6:.0f}", command[0], *figures)
    Console().print(results)


if __name__ == "__main__":
    main()
