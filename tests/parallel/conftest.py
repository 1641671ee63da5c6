"""These fixtures run real workers and MPI ranks, on a recipe that uses all that they exchange."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
MPIEXEC = os.environ.get("MPIEXEC") or shutil.which("mpiexec", path=Path(sys.executable).parent)
PATIENCE = 120  # seconds; only a hang takes that long
# MPICH then assigns the ranks to two make-believe hosts.
TWO_HOSTS = {"MPIR_CVAR_NUM_CLIQUES": "2"}

# 49 training rows leave a last batch of one.
RECIPE = """
data:
  train: data.npz
  valid: held.npz
  fields:
    x: {type: number, normalize: standard}
    weight: {type: number}
    y: {type: category}
model:
  parts: {type: pca, from: x, variance: 0.95}
  wide: {type: dense, units: 40, activation: tanh}
  drop: {type: dropout, rate: 0.3}
  scaled: {type: standardize, online: true}
  narrow: {type: dense, units: 9, activation: tanh}
  logits: {type: dense, units: 2}
outputs: {y: logits}
loss: {value: "cross_entropy(logits, y)", weight: weight}
train:
  batch: 16
  stages:
    clipped: {epochs: 2, clip: 0.1, optimizer: {type: adamw, lr: 0.02}, schedule: cosine}
    totals:
      epochs: 2
      freeze: [narrow.weight]
      lr_scale: {"*.bias": 2}
      loss: {value: "cross_entropy(logits, y) + mean_rows(logits[0])**2"}
      optimizer: {type: sgd, lr: 0.1, momentum: 0.9}
      schedule: {type: plateau, patience: 0}
      evaluate_every: 3
    polish: {steps: 2, batch: all, optimizer: lbfgs, keep: last}
engine: numpy
parallel: {shards: 3, threads: 1}
"""


def write_rows(project):
    random = np.random.default_rng(0)
    for name, rows in (("data.npz", 49), ("held.npz", 2100)):
        x = random.normal(size=(rows, 6))
        y = (x[:, 0] + random.normal(size=rows) > 0).astype(int)
        project.data(name, x=x, y=y, weight=random.uniform(0, 2, rows))


@pytest.fixture
def recipe(project):
    write_rows(project)
    return project.recipe(RECIPE)


def results(folder):
    """All of a run that must not depend on the ranks or on interruptions."""
    log = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    summary = json.loads(Path(folder, "summary.json").read_text())
    return {
        "model": Path(folder, "model.safetensors").read_bytes(),
        "log": [record | {"seconds": 0} for record in log],
        **{key: summary[key] for key in ("steps", "kept_step", "metrics")},
    }


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


class Command(subprocess.Popen):
    def finish(self, status=0):
        self.out, self.err = self.communicate(timeout=PATIENCE)
        assert self.returncode == status if status is not None else self.returncode, self.err
        assert "Traceback" not in self.err
        return self


@pytest.fixture
def start(project):
    """Starts nncli, under mpiexec if there are `ranks`: a count, or each one's folder and words."""
    started = []

    def start(*arguments, ranks=0, env=(), within=(), **options):
        command = [*within, sys.executable, "-m", "nncli", *map(str, arguments)]
        if ranks:
            if not MPIEXEC:
                pytest.skip("needs the mpich package")
            each = [["."]] * ranks if isinstance(ranks, int) else ranks
            parts = [
                [":", "-n", "1", "-wdir", Path(x).resolve(), *command, *more] for x, *more in each
            ]
            command = [MPIEXEC, *[word for part in parts for word in part][1:]]
        env = {**os.environ, "PYTHONPATH": str(ROOT), **dict(env)}
        pipe = subprocess.PIPE
        started.append(Command(command, env=env, stdout=pipe, stderr=pipe, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
