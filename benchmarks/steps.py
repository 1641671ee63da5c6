"""Time a training step in nncli and in its peers, side by side, and print the ratios.

    pip install ".[fast]" torch jax optax
    python benchmarks/steps.py [WORKLOAD ...] [--rounds N]

Every measurement is a process of its own, and they take turns, so that all meet the same machine.
nncli's figure is the `step_ms` of `nncli train` on the recipe as it is written.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent


def step_ms(*arguments: object) -> float:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return float(json.loads(done.stdout)["step_ms"])


def measure(workload: str, rivals: list[str], rounds: int, engine: str) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in ("nncli", *rivals)}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.npz")
        x, y = peers.make_data(workload)
        np.savez(data, x=x, y=y)
        train = ["-m", "nncli", "train", HERE / "workloads" / f"{workload}.yaml", "--json"]
        train += ["--set", f"data.train={data}", "--set", f"engine={engine}"]
        for number in range(rounds):
            times["nncli"].append(step_ms(*train, "--out", Path(folder, str(number))))
            for rival in rivals:
                times[rival].append(step_ms(HERE / "peers.py", rival, workload))
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=list(peers.WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--peers", nargs="+", default=["torch", "jax"], help="or torch-compile")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(peers.WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(peers.WORKLOADS)}")

    table = Table(
        "workload", "nncli ms", *(f"{name} ms" for name in args.peers), "over the fastest"
    )
    for workload in args.workloads:
        times = measure(workload, args.peers, args.rounds, args.engine)
        ratio = min(times[name] for name in args.peers) / times["nncli"]
        table.add_row(workload, *(f"{time:.3g}" for time in times.values()), f"{ratio:.2f}x")
    Console().print(table)


if __name__ == "__main__":
    main()
