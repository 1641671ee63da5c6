"""Measure the time and the memory that each command takes on a large table, or a long text.

    python benchmarks/large_table.py [--rows N ...] [--columns N] [--format F] [--keep FOLDER]
    python benchmarks/large_table.py --text MEGABYTES ...

The table has numbers, some blanks, three columns of labels, a date and an identifier. `init` drafts
a recipe, with an empty cache. `train` runs that draft with two folds, a narrow network and 100
steps, so its time is that of splitting, fitting, scoring and the report. `evaluate` and `predict`
read the whole file. The text trains a small model of characters, and has 1% held out.

Memory is the peak resident size, which counts the pages of mapped files.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024
SMALL = (
    *("train.steps=100", "train.evaluate_every=100", "data.split.folds=2", "engine=fused"),
    *("model.net.width=8", "model.net.bins=8", "data.fields.inputs.bins=8"),
)
TEXT_RECIPE = """
data:
  train: {path}
  split: {{valid: 0.01}}
  fields:
    x: {{type: category, column: char, window: 64}}
    y: {{type: category, column: char, window: 64, offset: 1}}
model:
  logits: {{type: embedding, units: $y.classes}}
outputs: {{y: logits}}
train: {{steps: 100, batch: 256}}
"""


def table_blocks(rows: int, count: int):
    import numpy as np
    import pyarrow as pa

    random, step = np.random.default_rng(0), max(1, 10_000_000 // count)
    for first in range(0, rows, step):
        size = min(step, rows - first)
        numbers = random.normal(size=(count - 6, size)).round(4)
        columns = {f"x{place}": values for place, values in enumerate(numbers)}
        columns["x3"] = pa.array(numbers[3], mask=random.random(size) < 0.05)
        columns["id"] = np.arange(first, first + size)
        columns["day"] = np.datetime64("2020-01-01") + random.integers(0, 1500, size)
        for name, kinds in (("region", 8), ("plan", 3), ("device", 20)):
            labels = pa.array([f"{name[:3]}-{number}" for number in range(kinds)])
            columns[name] = labels.take(random.integers(0, kinds, size))
        is_yes = numbers[0] * numbers[1] + numbers[2] > 0
        yield pa.table(columns | {"y": pa.array(["no", "yes"]).take(is_yes.astype(int))})


def write_table(path: Path, rows: int, count: int) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(path, next(table_blocks(1, count)).schema) as writer:
        for block in table_blocks(rows, count):
            writer.write_table(block)


def write_text(path: Path, megabytes: int) -> None:
    import numpy as np

    random, letters = np.random.default_rng(0), np.frombuffer(b"etaoinshrdlucm \n", np.uint8)
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(letters[random.integers(0, len(letters), 10**6, np.uint8)])


def written(path: Path, write, *arguments: int) -> Path:
    if not path.exists():
        with ProcessPoolExecutor(1) as pool:  # a child would inherit this process's peak
            pool.submit(write, path, *arguments).result()
    print(f"{path.name}: {path.stat().st_size / 1e6:,.0f} MB", flush=True)
    return path


def measure(scratch: str, *arguments: object) -> None:
    """Run a command, and print its times and its peak memory."""
    command = [sys.executable, "-m", "nncli", *map(str, arguments)]
    started, variables = time.perf_counter(), os.environ | {"NNCLI_CACHE": scratch}
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * BYTES_IN_MAXRSS
    times = f"{time.perf_counter() - started:.0f} s ({seconds:.0f} CPU seconds)"
    print(f"{arguments[0]}: {times}, {peak / 1e6:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--text", type=int, nargs="+", metavar="MEGABYTES")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the data for next time")
    args = parser.parse_args()

    for size in args.text or args.rows:
        with tempfile.TemporaryDirectory(dir=args.keep) as scratch:
            recipe, run = Path(scratch, "net.yaml"), Path(scratch, "run")
            folder = (args.keep or Path(scratch)).absolute()
            if args.text:
                text = written(folder / f"{size}.txt", write_text, size)
                recipe.write_text(TEXT_RECIPE.format(path=text))
                measure(scratch, "train", recipe, "--out", run)
                measure(scratch, "evaluate", run)
                continue
            table = folder / f"{size}x{args.columns}.{args.format}"
            written(table, write_table, size, args.columns)
            measure(scratch, "init", table, "--target", "y", "--out", recipe)
            sets = (f"--set={each}" for each in SMALL)
            measure(scratch, "train", recipe, *sets, "--out", run)
            measure(scratch, "evaluate", run, table)
            measure(scratch, "predict", run, table, "--out", Path(scratch, "result.parquet"))


if __name__ == "__main__":
    main()
