"""Time a training step in nncli and in its peers, side by side, and print the table.

    pip install ".[all]" torch jax optax psutil transformers onnxruntime
    python benchmarks/steps.py [WORKLOAD | small | large | pretrained ...] [--banking77 TRAIN.csv]

Every measurement is a process of its own, and they take turns, so that all see the same load.
nncli's figure is the `step_ms` of `nncli train` on the recipe as it is written. For `minilm_embed`
a step is all the texts, and for `smollm2` it is one token. Only small workloads have a peer in JAX.
It needs Linux.

`small --engine xla --peers jax` holds the `xla` engine against JAX written by hand.
`--device gpu` puts nncli and the peers of `small` and `large` on a GPU. It has never been run.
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
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from shapes import LARGE, SMALL, WORKLOADS, make_data

HERE = Path(__file__).parent
PEERS = ["torch", "torch-compile", "jax"]
MINILM = ["minilm", "minilm_grouped", "minilm_embed"]
GROUPS = {"small": [*SMALL], "large": [*LARGE], "pretrained": [*MINILM, "smollm2"]}
AVX2 = {
    "NNCLI_MAX_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
NO_RESULT = {"step_ms": math.inf, "megabytes": math.nan, "started": 0, "first_step_at": math.inf}


def run(*arguments, limit=math.inf):
    """What the command prints, when it started, and the most memory that its processes held."""
    command, started, shared, due = [sys.executable, *map(str, arguments)], time.time(), 0, 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=out, stderr=log)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with contextlib.suppress(psutil.Error):
                family, now = [*process.children(recursive=True), process], time.time()
                if len(family) > 1 and now > due:  # the system knows only one process's peak
                    shared = max(shared, sum(x.memory_full_info().pss for x in family))
                    due = now + 50 * (time.time() - now)  # sampling takes a core from the step
                if time.time() - started > limit:
                    for relative in family:
                        relative.kill()
                    return NO_RESULT
            time.sleep(0.25)
        out.seek(0)
        log.seek(0)
        if ended[1]:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        megabytes = max(shared, 1024 * ended[2].ru_maxrss) / 1e6
        return json.load(out) | {"started": started, "megabytes": megabytes}


def train(recipe, *settings):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = ["-m", "nncli", "train", HERE / "workloads" / f"{recipe}.yaml", "--json"]
        result = run(*command, "--out", out, *(f"--set={setting}" for setting in settings))
        return result | {"first_step_at": (out / "metrics.jsonl").stat().st_mtime}


def contenders(workload, folder, args):
    """The function that measures each contender, starting with nncli."""

    def script(name, *arguments):
        return partial(run, HERE / name, *arguments, limit=args.limit)

    if workload == "smollm2":
        kinds = "nncli", "float32", "bfloat16"
        return {x: script("generate.py", "--steps=32", "--contender", x) for x in kinds}
    if workload == "minilm_embed":
        return {
            x: script("minilm.py", workload, x, args.banking77) for x in ("nncli", "onnxruntime")
        }
    names = [x for x in args.peers if x != "jax" or workload in SMALL]
    if workload in MINILM:
        recipe, data = "minilm", args.banking77.resolve()
        peers = {x: script("minilm.py", workload, x, data) for x in names}
    else:
        recipe, data = workload, folder / "data.npz"
        np.savez(data, **make_data(workload))
        peers = {x: script("peers.py", x, workload, "--device", args.device) for x in names}
    settings = f"data.train={data}", f"engine={args.engine}", f"device={args.device}"
    return {"nncli": partial(train, recipe, *settings), **peers}


def first_step(result):
    return f"{result['first_step_at'] - result['started']:.1f}"


def measure(workload, folder, args, peak):
    """Return the cells of a workload's row."""
    os.environ["NNCLI_CACHE"] = str(folder / "cache")
    runs = contenders(workload, folder, args)
    starts = []
    if args.starts and workload in WORKLOADS:  # `auto` would not compile for a single step
        compiling = "xla" if args.device == "gpu" else "fused"
        once = "train.steps=1", f"engine={args.engine.replace('auto', compiling)}"
        starts = [first_step(runs["nncli"](*once)) for _ in ("cold", "cached")]
    results = {name: [] for name in runs}
    for _ in range(args.rounds):
        for name, found in results.items():
            found.append(NO_RESULT if NO_RESULT in found else runs[name]())
    times = {name: statistics.median(x["step_ms"] for x in results[name]) for name in runs}
    own, *others = times.values()
    flops = WORKLOADS[workload].flops if workload in WORKLOADS else 0
    return [
        ", ".join(f"{name} {ms:.4g}" for name, ms in times.items()),
        f"{min(others, default=math.nan) / own:.2f}x",
        f"{flops / (own / 1e3) / peak:.0%}" if flops else "",
        ", ".join(f"{max(x['megabytes'] for x in found):.0f}" for found in results.values()),
        ", ".join(starts and [*starts, *(first_step(x[-1]) for x in [*results.values()][1:])]),
    ]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=["small", "large"])
    parser.add_argument("--banking77", type=Path, help="its train.csv, for the MiniLM workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", choices=["auto", "fused", "numpy", "xla"], default="auto")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--limit", type=float, default=240, help="seconds for a peer; then `inf`")
    parser.add_argument("--avx2", action="store_true", help="hold nncli and the peers to AVX2")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--starts", action="store_true", help="also time the first step")
    args = parser.parse_args()
    workloads = [each for name in args.workloads for each in GROUPS.get(name, [name])]
    args.peers = [x for x in args.peers if not (args.no_compile and x == "torch-compile")]
    os.environ.update(AVX2 if args.avx2 else {})
    known = [name for group in GROUPS.values() for name in group]
    if unknown := set(workloads) - set(known):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(known)}")
    if set(workloads) & set(MINILM) and not args.banking77:
        parser.error("the MiniLM workloads need --banking77")
    if args.device == "gpu" and set(workloads) - set(WORKLOADS):
        parser.error("the pretrained workloads have no peers on a GPU")

    peak = run(HERE / "peak.py")["flops"]
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s. Each row's lists are in the order of its times.\n")
    heads = ["Workload", "A step, ms", "Over the fastest", "Share of peak", "Memory, MB"]
    print_row(*heads, "To the first step, s (nncli cold, then cached)")
    print_row(*["---"] * (len(heads) + 1))
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            print_row(workload, *measure(workload, Path(folder), args, peak))


if __name__ == "__main__":
    main()
