"""Measure how a loop scales with its steps, and what a switch costs beside one of its cases.

    python benchmarks/control_flow.py [loop|switch] [--rounds N] [--engine NAME]

Every measurement is a process of its own, with one thread and an empty kernel cache. They take
turns, so that all see the same machine load.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from rich.console import Console
from rich.table import Table

from nncli import api
from nncli.inspection.timing import StepBenchmark
from nncli.runtime.runner import Feeds, Runner, Runtime

LENGTHS = (100, 1_000, 10_000)
CASES, SWITCH_BATCH, WIDTH = 8, 2048, 512
Workload = tuple[dict[str, Any], dict[str, np.ndarray]]


def loop_workload(length: int) -> Workload:
    recipe = yaml.safe_load((Path(__file__).parent / "workloads/cell.yaml").read_text())
    recipe["train"] = {"steps": max(5, 5_000 // length), "batch": 32}
    x = np.random.default_rng(0).standard_normal((32, length, 8), np.float32)
    return recipe, {"x": x, "y": np.arange(32) % 4}


def switch_workload(cases: int) -> Workload:
    """One case is a plain block, so the comparison includes the cost of routing."""
    body = {"wide": {"type": "dense", "units": WIDTH, "activation": "relu", "repeat": 3}}
    listed = {f"case{n}": {"when": f"route == {n}", "body": body} for n in range(cases - 1)}
    switch = {"type": "switch", "cases": listed | {"last": {"body": body}}}
    recipe = {
        "data": {"fields": {name: {"type": "number"} for name in ("x", "route", "y")}},
        "model": {
            "stem": {"type": "dense", "units": WIDTH},
            "heavy": switch if cases > 1 else {"type": "block", "body": body},
            "out": {"type": "dense", "units": 1},
        },
        "outputs": {"y": "out"},
        "train": {"steps": 20, "batch": SWITCH_BATCH},
    }
    random, rows = np.random.default_rng(0), 4 * SWITCH_BATCH
    x = random.standard_normal((rows, 16), np.float32)
    return recipe, {"x": x, "route": random.integers(cases, size=rows), "y": x[:, 0]}


def compile_seconds(recipe: Path, overrides: api.Overrides) -> float:
    """Processor time from the recipe's text to a training step that is ready to run."""
    start = time.process_time()
    inspected = api.open_for_inspection(recipe, overrides)
    bench = StepBenchmark(inspected)
    runtime = Runtime(bench.engine, inspected.plan.initial_weights(), seed=0)
    Runner(bench.graphs[0].outputs, Feeds(runtime, bench.rows)).prepare(bench.rows)
    return time.process_time() - start


def train_here(recipe: Path, engine: str) -> dict[str, float]:
    overrides = api.Overrides([f"engine={engine}", "parallel={workers: 1, threads: 1}"])
    compiling = compile_seconds(recipe, overrides)
    summary = api.train(recipe, overrides, out=recipe.with_name("run"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "compile s": compiling,
        "step ms": summary["step_ms"],
        "peak MB": peak / (1e6 if sys.platform == "darwin" else 1e3),
    }


def measure(workload: Workload, engine: str) -> dict[str, float]:
    recipe, columns = workload
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **columns)
        recipe["data"]["train"] = "data.npz"
        (path := Path(folder, "recipe.yaml")).write_text(json.dumps(recipe))
        command = [sys.executable, __file__, "--engine", engine, "--train", str(path)]
        environment = os.environ | {"NNCLI_CACHE": str(Path(folder, "cache"))}
        done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    return dict(json.loads(done.stdout))


def compare(heading: str, workloads: dict[int, Workload], engine: str, rounds: int) -> None:
    runs = [[measure(each, engine) for each in workloads.values()] for _ in range(rounds)]
    keys = list(runs[0][0])
    medians = [
        {key: statistics.median(run[key] for run in same) for key in keys}
        for same in zip(*runs, strict=True)
    ]
    table = Table(heading, *keys, "step over the first")
    for size, found in zip(workloads, medians, strict=True):
        ratio = found["step ms"] / medians[0]["step ms"]
        table.add_row(f"{size:,}", *(f"{found[key]:.4g}" for key in keys), f"{ratio:.2f}x")
    Console().print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="?", choices=["loop", "switch"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", default="fused")
    parser.add_argument("--train", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        print(json.dumps(train_here(args.train, args.engine)))
        return
    if args.only != "switch":
        compare("steps", {n: loop_workload(n) for n in LENGTHS}, args.engine, args.rounds)
    if args.only != "loop":
        compare("cases", {n: switch_workload(n) for n in (1, CASES)}, args.engine, args.rounds)


if __name__ == "__main__":
    main()
