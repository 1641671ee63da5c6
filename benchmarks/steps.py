"""Time a training step in nncli and in its peers, side by side, and print the table.

    pip install ".[fast]" torch jax optax psutil
    python benchmarks/steps.py [WORKLOAD | small | large ...] [--rounds N] [--avx2] [--no-compile]

Every measurement is a process of its own, and they take turns, so that all see the same load.
nncli's figure is the `step_ms` of `nncli train` on the recipe as it is written.
The large workloads have no peer in JAX.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from shapes import LARGE, SMALL, WORKLOADS, make_data

HERE = Path(__file__).parent
PEERS = ["torch", "torch-compile", "jax"]
GROUPS = {"small": SMALL, "large": LARGE}
AVX2 = {
    "NNCLI_MAX_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
NO_RESULT = {"step_ms": math.inf, "megabytes": math.nan, "started": 0, "first_step_at": math.inf}


def run(*arguments, cache=None, limit=math.inf):
    """What the command prints, when it started, and the most memory that its processes held."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | ({"NNCLI_CACHE": str(cache)} if cache else {})
    started, megabytes = time.time(), 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=out, stderr=log, env=environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):  # a page that they share counts once
                family = [*process.children(recursive=True), process]
                megabytes = max(megabytes, sum(x.memory_full_info().pss for x in family) / 1e6)
                if time.time() - started > limit:
                    for relative in family:
                        relative.kill()
                    return NO_RESULT
            time.sleep(0.25)
        out.seek(0)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        return json.load(out) | {"started": started, "megabytes": megabytes}


def run_nncli(workload, folder, engine, *settings):
    out = Path(tempfile.mkdtemp(dir=folder), "run")
    command = ["-m", "nncli", "train", HERE / "workloads" / f"{workload}.yaml", "--json"]
    for setting in (f"data.train={folder / 'data.npz'}", f"engine={engine}", *settings):
        command += ["--set", setting]
    result = run(*command, "--out", out, cache=folder / "cache")
    return result | {"first_step_at": (out / "metrics.jsonl").stat().st_mtime}


def first_step(result):
    return result["first_step_at"] - result["started"]


def measure(workload, peers, rounds, engine, limit):
    """Each contender's results by round, and nncli's seconds to one step, cold and then cached."""
    results = {name: [] for name in ("nncli", *peers)}
    if "jax" in peers and workload in LARGE:
        results["jax"].append(NO_RESULT)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", **make_data(workload))
        forced = engine.replace("auto", "fused")  # `auto` would not compile for a single step
        starts = [first_step(run_nncli(workload, folder, forced, "train.steps=1")) for _ in "12"]
        for _ in range(rounds):
            results["nncli"].append(run_nncli(workload, folder, engine))
            for peer in peers:
                if NO_RESULT not in results[peer]:
                    results[peer].append(run(HERE / "peers.py", peer, workload, limit=limit))
    return results, starts


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--limit", type=float, default=120, help="seconds for a peer; then `inf`")
    parser.add_argument("--avx2", action="store_true", help="hold nncli and the peers to AVX2")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    args = parser.parse_args()
    args.workloads = [each for name in args.workloads for each in GROUPS.get(name, [name])]
    args.peers = [x for x in args.peers if not (args.no_compile and x == "torch-compile")]
    os.environ.update(AVX2 if args.avx2 else {})
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")

    peak, names = run(HERE / "peak.py")["flops"], ["nncli", *args.peers]
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s. Lists are in the order {', '.join(names)}.\n")
    heads = ["Workload", *(f"{name}, ms" for name in names), "Over the fastest", "Share of peak"]
    heads += ["Memory, MB", "To the first step, s (nncli cold)"]
    print_row(*heads)
    print_row(*["---"] * len(heads))
    for workload in args.workloads:
        results, (cold, cached) = measure(
            workload, args.peers, args.rounds, args.engine, args.limit
        )
        own, *others = (statistics.median(x["step_ms"] for x in results[name]) for name in names)
        starts = [cached, *(min(map(first_step, results[peer])) for peer in args.peers)]
        print_row(
            workload,
            *(f"{ms:.3g}" for ms in (own, *others)),
            f"{min(others) / own:.2f}x",
            f"{WORKLOADS[workload].flops / (own / 1e3) / peak:.0%}",
            " / ".join(f"{max(x['megabytes'] for x in results[name]):.0f}" for name in names),
            " / ".join(f"{seconds:.1f}" for seconds in starts) + f" ({cold:.1f})",
        )


if __name__ == "__main__":
    main()
