"""Measure how a training step scales with workers and ranks, or model it for a cluster.

    pip install ".[fast,mpi]" mpich
    python benchmarks/scaling.py [WORKLOAD ...] [--workers N] [--rounds N] [--steps N]
    python benchmarks/scaling.py --bytes
    python benchmarks/scaling.py --model

Every worker has one thread, and the batch is the workload's whatever their number. The runs take
turns, so that all see the same load.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from shapes import WORKLOADS, make_data

HERE = Path(__file__).parent
APART = {"MPIR_CVAR_NOLOCAL": "1"}  # MPICH then takes each rank for a host of its own


def train(workload: str, ranks: int, *sets: str, env: dict[str, str] | None = None) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), **make_data(workload))
        launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
        command = [*launcher, sys.executable, "-m", "nncli"]
        command += ["train", str(HERE / "workloads" / f"{workload}.yaml"), "--json"]
        command += ["--out", str(Path(folder, "run"))]
        for each in (f"data.train={data}", "parallel.threads=1", *sets):
            command += ["--set", each]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def speeds(workloads: list[str], workers: int, rounds: int, sets: list[str]) -> Table:
    groups = {
        "one worker": (0, 1, None),
        "processes": (0, workers, None),
        "MPI, one host": (workers, workers, None),
        "MPI, by messages": (workers, workers, APART),
    }
    table = Table("workload", "ranks", "step ms", "speed-up", "exchange ms", "waiting ms")
    for workload in workloads:
        runs: dict[str, list[dict]] = {name: [] for name in groups}
        for _ in range(rounds):
            for name, (ranks, count, env) in groups.items():
                settings = ("engine=fused", f"parallel.workers={count}", *sets)
                runs[name].append(train(workload, ranks, *settings, env=env))
        step = {name: statistics.median(x["step_ms"] for x in each) for name, each in runs.items()}
        for name, each in runs.items():
            costs = [
                statistics.median(1e3 * x["step_seconds"][part] / x["steps"] for x in each)
                for part in ("exchange", "waiting")
            ]
            ratio = step["one worker"] / step[name]
            table.add_row(
                workload, name, f"{step[name]:.3g}", f"{ratio:.2f}x", *(f"{x:.2f}" for x in costs)
            )
    return table


def traffic(workload: str) -> Table:
    table = Table("ranks", "MB that a rank takes in a step", "over the parameters' size")
    for ranks in (2, 4, 8):
        summary = train(workload, ranks, "train.steps=2", "engine=numpy", env=APART)
        taken = summary["step_bytes"]
        table.add_row(str(ranks), f"{taken / 1e6:.2f}", f"{taken / summary['parameters'] / 4:.2f}")
    return table


def efficiency(ranks: int, parameters: float, compute: float, network: float) -> float:
    """The model of docs/parallel.md. Times are in seconds, and `network` in bytes a second."""
    on_a_host, memory, latency, size = 8, 5e9, 5e-6, 4 * parameters
    local = 2 * size * (1 - 1 / ranks) / memory
    if ranks <= on_a_host:
        return compute / (compute + local)
    remote = (on_a_host + 1) * size * (1 - on_a_host / ranks) / network
    return compute / (compute + local + remote + latency * (ranks + 2 * math.log2(ranks)))


def model() -> Table:
    counts = (8, 16, 32, 64, 128, 256)
    table = Table("parameters", "a rank's compute", "network", *map(str, counts))
    for parameters, compute in ((1e6, 0.03), (1e6, 0.3), (25e6, 3.0)):
        for gigabits in (100, 10):
            shares = (efficiency(x, parameters, compute, gigabits * 1e9 / 8) for x in counts)
            given = f"{parameters / 1e6:g} M", f"{compute:g} s", f"{gigabits} Gb/s"
            table.add_row(*given, *(f"{share:.0%}" for share in shares))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=["cnn", "gpt"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="default: the workload's")
    parser.add_argument("--bytes", action="store_true", help="count what ranks exchange")
    parser.add_argument("--model", action="store_true", help="print the modelled efficiency")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    if args.model or args.bytes:
        table = model() if args.model else traffic(args.workloads[-1])
    else:
        sets = [f"train.steps={args.steps}"] if args.steps else []
        table = speeds(args.workloads, args.workers, args.rounds, sets)
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
