"""These fixtures run the command line and capture its output."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nncli.cli import terminal
from nncli.cli.main import app

ROOT = Path(__file__).parents[2]
LABELS = ["=1+1", "[red]", "-1", "NA", "größe", 'a,"b"']
RECIPE = """\
data:
  train: rows.csv
  split: {valid: 0.25, test: 0.25}
  fields:
    x: {type: features, exclude: [id]}
    label: {type: category}
model:
  hidden: {type: dense, units: 8, activation: tanh}
  logits: {type: dense, units: $label.classes}
outputs: {label: logits}
train: {epochs: 20, batch: 8, optimizer: {type: adam, lr: 0.1}}
"""


def invoke(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    result.json = lambda: json.loads(result.stdout)
    return result


@pytest.fixture
def nncli(project, monkeypatch):
    """Runs a command in this process and checks its exit status."""
    for console in (terminal.out, terminal.err):
        monkeypatch.setattr(console, "width", 80)
    return invoke


@pytest.fixture
def spawn(project):
    """Starts a command as a process of its own."""
    started = []

    def start(*arguments, env=(), **streams):
        command = [sys.executable, "-m", "nncli", *map(str, arguments)]
        env = {**os.environ, "PYTHONPATH": str(ROOT), **dict(env)}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        started.append(subprocess.Popen(command, env=env, **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def labels():
    """The label of each row of `rows.csv`. Its `key` column gives the label away."""
    return LABELS * 8


@pytest.fixture
def recipe(project, labels):
    quoted = [label.replace('"', '""') for label in labels]
    rows = [f'{n:03},k{n % len(LABELS)},"{label}"' for n, label in enumerate(quoted)]
    Path("rows.csv").write_text("\n".join(["id,key,label", *rows]), encoding="utf-8")
    return project.recipe(RECIPE).name


@pytest.fixture
def run(project, recipe):
    return project.train(Path(recipe), out="run").folder.name
