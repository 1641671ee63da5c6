"""Time `Run.predict` on one row, for some shipped recipes, beside onnxruntime.

    pip install pandas onnx onnxruntime
    python benchmarks/predict.py [RECIPE ...] [--calls N]

A time is the median CPU time of a call, in milliseconds. nncli's covers all that a call does:
checking and encoding raw values, running the model, and decoding the result. `model` is the last
two alone. onnxruntime runs the exported model on one thread, on a row that is already encoded.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from rich.console import Console
from rich.table import Table

import nncli
from nncli import api
from nncli.data.dataset import InMemory
from nncli.diagnostics import Report
from nncli.inference.opening import open_model
from nncli.inference.outputs import OutputOptions
from nncli.inference.predictor import Predictor

RECIPES = Path(__file__).parents[1] / "recipes"
NAMES = ["penguins", "auto-mpg", "digits", "experts"]


def milliseconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return 1e3 * (time.process_time() - start)


def onnx_call(run: Path, record: dict[str, Any]) -> Callable[[], object]:
    """Export the run, and return a function that runs it on the encoded `record`."""
    api.export_onnx(run, file := run / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["nncli"])
    ((name, field),) = metadata["inputs"].items()
    row = []
    for feature in field["features"]:
        cell = record[feature["column"]]
        row += [str(cell) == x for x in feature["labels"]] if feature["kind"] == "text" else [cell]
    return partial(session.run, None, {name: np.array([row], field["dtype"])})


def measure(name: str, calls: int) -> list[float]:
    """Return the time of the first call, and then the median of each way to predict."""
    with tempfile.TemporaryDirectory() as scratch:
        run = nncli.train(RECIPES / f"{name}.yaml", scratch, settings={"train.epochs": 1})
        predictor = Predictor(open_model(run.path, Report()))
        frame = pd.read_csv(predictor.saved.data.train).head(1)
        records = frame.to_dict("records")
        rows = predictor.encode(InMemory(records), OutputOptions(), Report())
        ways = [partial(run.predict, data) for data in (frame.to_dict("list"), records, frame)]
        ways += [partial(predictor.predict, rows, OutputOptions()), onnx_call(run.path, records[0])]
    first = milliseconds(ways[0])
    return [first, *(statistics.median(milliseconds(way) for _ in range(calls)) for way in ways)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", default=NAMES)
    parser.add_argument("--calls", type=int, default=500)
    args = parser.parse_args()
    if unknown := [name for name in args.recipes if name not in NAMES]:
        parser.error(f"no recipe {', '.join(unknown)}; there are {', '.join(NAMES)}")

    table = Table("recipe", "first call", "dict", "records", "frame", "model", "onnxruntime")
    for name in args.recipes:
        table.add_row(name, *(f"{ms:.3g}" for ms in measure(name, args.calls)))
    Console().print(table)


if __name__ == "__main__":
    main()
