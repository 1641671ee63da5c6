"""Fit the `slow-hierarchy` recipe on 64x64 frames, beside the same flow in MDP 3.6.

    python3.11 -m venv mdp && mdp/bin/pip install MDP==3.6 numpy==1.23.5
    python benchmarks/hierarchy.py --mdp mdp/bin/python
    python benchmarks/hierarchy.py --frames 200000      # for the memory; writes 6.6 GB

Every process has one BLAS thread. nncli is timed as a whole command, from a memory-mapped file to
the saved run; MDP only in `flow.train`, on frames that it already holds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIDE, CHUNK = 64, 1000
RECIPE = Path(__file__).parents[1] / "recipes" / "slow-hierarchy.yaml"


def write_video(path, frames):
    """Two gratings whose phases wander at different speeds, plus pixel noise."""
    random = np.random.default_rng(0)
    down, across = np.indices((SIDE, SIDE)).reshape(2, -1)
    phases = np.cumsum(random.normal(size=(frames, 2)) * [0.02, 0.2], axis=0)
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (frames, SIDE * SIDE)}
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, frames, 100):
            slow, fast = phases[first : first + 100].T[..., None]
            pixels = np.sin(0.5 * across + 0.2 * down + slow)
            pixels += np.sin(0.7 * down - 0.3 * across + fast)
            file.write((pixels + random.normal(scale=0.1, size=pixels.shape)).tobytes())


def fit_in_mdp(video, workers):
    """Runs in MDP's interpreter. One worker means no scheduler."""
    import mdp
    from mdp import hinet, nodes, parallel

    def unit(inputs, units):
        reduce = nodes.SFANode(input_dim=inputs, output_dim=8)
        square = nodes.PolynomialExpansionNode(2, input_dim=8)
        slow = nodes.SFANode(input_dim=44, output_dim=units)
        return hinet.FlowNode(mdp.Flow([reduce, square, slow]))

    frames = np.load(video)
    chunks = [frames[first : first + CHUNK] for first in range(0, len(frames), CHUNK)]
    board = hinet.Rectangular2dSwitchboard((SIDE, SIDE), (8, 8), (4, 4))
    fields = board.output_channels
    layers = [board, hinet.CloneLayer(unit(64, 4), fields), unit(4 * fields, 2)]
    start = time.perf_counter()
    if workers == 1:
        mdp.Flow(layers).train([None, chunks, chunks])
    else:
        with parallel.ProcessScheduler(n_processes=workers) as scheduler:
            parallel.ParallelFlow(layers).train([None, chunks, chunks], scheduler=scheduler)
    return {"seconds": time.perf_counter() - start, "slowness": layers[-1].flow[-1].d.tolist()}


def measured(command):
    """Its JSON output, its seconds, and the peak resident megabytes of its largest process."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {process.args}")
    return json.loads(output), time.perf_counter() - start, usage.ru_maxrss / 1024


def with_nncli(video, workers):
    from safetensors.numpy import load_file

    sets = {
        "data.train": {"frame": str(video)},
        "data.fields.frame.shape": [SIDE, SIDE, 1],
        "parallel": {"backend": "processes" if workers > 1 else "none", "workers": workers},
    }
    command = [sys.executable, "-m", "nncli", "train", RECIPE, "--json"]
    command += [f"--set={key}={json.dumps(value)}" for key, value in sets.items()]
    summary, seconds, peak = measured([*command, "--out", video.parent / f"run{workers}"])
    tensors = load_file(Path(summary["run"]) / "model.safetensors")
    return seconds, peak, tensors["top.slow.spectrum"]


def with_mdp(video, workers, python):
    found, _, peak = measured([python, __file__, "--in-mdp", video, "--workers", workers])
    return found["seconds"], peak, found["slowness"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--frames", type=int, default=20_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--mdp", metavar="PYTHON", help="an interpreter that has MDP")
    parser.add_argument("--in-mdp", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_mdp:
        print(json.dumps(fit_in_mdp(options.in_mdp, options.workers[0])))
        return

    ours, theirs = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        write_video(video := Path(folder) / "video.npy", options.frames)
        for workers in options.workers:
            ours[workers] = with_nncli(video, workers)
            if options.mdp:
                theirs[workers] = with_mdp(video, workers, options.mdp)
    print("| Fit by | Workers | Seconds | Peak MB | Slowness of the outputs |\n" + "|---" * 5 + "|")
    for name, results in (("nncli", ours), ("MDP", theirs)):
        for workers, (seconds, peak, slowness) in results.items():
            slow = ", ".join(f"{each:.3e}" for each in slowness)
            print(f"| {name} | {workers} | {seconds:.1f} | {peak:,.0f} | {slow} |")
    if theirs:
        best = [min(seconds for seconds, *_ in each.values()) for each in (theirs, ours)]
        print(f"\nAt each one's fastest, nncli is {best[0] / best[1]:.1f}x as fast.")


if __name__ == "__main__":
    main()
