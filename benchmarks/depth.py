"""Measure the CPU seconds of `validate` and of compiling a step, as a model gets deeper.

python benchmarks/depth.py [MODEL...] [--layers 100 1000]
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nncli import api
from nncli.engine.program import Engine, EngineName
from nncli.inspection.inspected_model import InspectedModel
from nncli.runtime.runner import Feeds, Runner, Runtime
from nncli.training.steps.graph import StepGraph

DENSE = {"type": "dense", "units": 16, "activation": "tanh"}
RESIDUAL = {"norm": {"type": "layer_norm"}, "mix": DENSE, "sum": "input + mix"}


def in_a_loop(layers: int) -> dict[str, Any]:
    body = {"first": "x_t + h", "rest": DENSE | {"repeat": layers}}
    state = {"h": {"size": 16, "next": "rest"}}
    return {"net": {"type": "loop", "over": {"x_t": "x"}, "state": state, "body": body}}


MODELS: dict[str, Callable[[int], dict[str, Any]]] = {
    "dense": lambda layers: {f"layer{n}": DENSE for n in range(layers)},
    "residual": lambda layers: {"net": {"type": "block", "body": RESIDUAL, "repeat": layers // 2}},
    "conv": lambda layers: {
        "net": {"type": "conv", "filters": 16, "kernel": 3, "padding": 1, "repeat": layers}
    },
    "gru": lambda layers: {"net": {"type": "gru", "units": 16, "repeat": layers}},
    "loop": in_a_loop,
}


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def compile_step(inspected: InspectedModel, engine: EngineName) -> None:
    """From the model to a step that can run: gradient, rewrites, memory, source and kernels."""
    runtime = Runtime(Engine(engine), inspected.plan.initial_weights(), 0)
    Runner(StepGraph(inspected.stage, inspected.plan.encoders).outputs, Feeds(runtime, 32)).prepare(
        32
    )


def measure(folder: Path, model: dict[str, Any]) -> list[float]:
    recipe = folder / "net.yaml"
    data = {"train": "data.npz", "fields": {"x": {"type": "number"}}}
    loss = f"{list(model)[-1]}**2"
    recipe.write_text(
        json.dumps({"data": data, "model": model, "loss": loss, "train": {"steps": 1}})
    )
    inspected = api.open_for_inspection(recipe)
    compiles = [partial(compile_step, inspected, engine) for engine in ("numpy", "fused")]
    return list(map(seconds, [partial(api.validate, recipe), *compiles]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["dense", "residual", "conv", "loop"])
    parser.add_argument("--layers", nargs="+", type=int, default=[100, 1000])
    arguments = parser.parse_args()
    gc.set_threshold(100_000)  # as the command line sets it
    print(
        "| Model | Layers | `validate` | Compile, `numpy` | Compile, `fused` |\n" + "|---" * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NNCLI_CACHE"] = folder
        np.savez(Path(folder, "data.npz"), x=np.zeros((32, 8, 16), np.float32))
        for name in arguments.models:
            measure(Path(folder), MODELS[name](4))  # imports and kernels, which all depths share
            for layers in arguments.layers:
                cells = [f"{each:.2f}" for each in measure(Path(folder), MODELS[name](layers))]
                print(f"| {name} | {layers:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
