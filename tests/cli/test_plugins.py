"""These tests cover custom layers, from files and from installed packages."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from jsonschema import Draft202012Validator

from nncli.cli.main import app
from nncli.model.layer_types import plugins
from tests.manual import first_example

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]
BLOCKS = {each: first_example("plugins.md", each) for each in ("python", "yaml", "sh")}
NET = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
model: {wave: {type: snake, frequency: 2}}
outputs: {y: wave}
train: {steps: 3, batch: 4}
"""


@pytest.fixture
def net(project, no_plugins):
    Path("snake.py").write_text(BLOCKS["python"])
    x = np.linspace(-1, 1, 16).reshape(8, 2)
    project.data(x=x, y=x[::-1])
    return project.recipe(NET)


def test_the_worked_example_runs_as_written(nncli, net):
    assert len(BLOCKS["python"].splitlines()) < 20
    shutil.copytree(ROOT / "recipes", "recipes")
    Path("wavy.yaml").write_text(BLOCKS["yaml"])
    listed, checked, _, predicted = (
        nncli(*shlex.split(line)[1:]).stdout for line in BLOCKS["sh"].splitlines()
    )
    assert "Where the frequencies start." in listed
    assert re.search(r"wave\.a .* ok", checked)
    assert len(predicted.splitlines()) == 1 + 392


def test_a_layer_trains_and_computes_what_its_code_says(nncli, project, net):
    plugins.load_files([Path("snake.py")])
    run = project.train(net, out="run")
    nncli("predict", "run", "data.npz", "--plugin", "snake.py", "--out", "out.npz")
    x, a = np.load("data.npz")["x"], run.tensors["wave.a"]
    assert (a != 2).all()
    np.testing.assert_allclose(np.load("out.npz")["y"], x + np.sin(a * x) ** 2 / a, atol=1e-6)
    assert plugins.loaded_files() == [Path("snake.py").resolve()]


def test_workers_load_it_too(nncli, project, net):
    plugins.load_files([Path("snake.py")])
    alone = project.train(net, "parallel={backend: none, shards: 2, threads: 1}")
    shared = project.train(net, "parallel={workers: 2, shards: 2, threads: 1}")
    assert shared.summary["workers"] == 2
    np.testing.assert_array_equal(shared.tensors["wave.a"], alone.tensors["wave.a"])


def test_a_saved_model_does_not_load_its_plugin(nncli, spawn, net):
    assert "--plugin FILE.py" in nncli("validate", net, status=1).stderr
    shown = nncli("train", net, "--plugin", "snake.py", "--out", "run").stdout
    assert shown.splitlines()[-1] == "Next: nncli predict run data.npz --plugin snake.py"
    process = spawn("predict", "run", "data.npz")
    errors = process.communicate()[1].decode()
    assert process.returncode == 1 and errors.count("error") == 1
    assert "not built in: `snake`" in errors and "--plugin FILE.py" in errors


def test_an_installed_package_needs_no_option(nncli, net, monkeypatch):
    Path("site/snakes-1.dist-info").mkdir(parents=True)
    Path("site/snakes-1.dist-info/METADATA").write_text("Name: snakes\nVersion: 1\n")
    Path("site/snakes-1.dist-info/entry_points.txt").write_text("[nncli.layers]\nsnake = snakes\n")
    Path("snake.py").rename("site/snakes.py")
    monkeypatch.syspath_prepend("site")
    assert "ok" in nncli("validate", net).stdout
    assert "snake" in [each["type"] for each in nncli("layers", "--json").json()]


def test_the_schema_has_its_options(nncli, net):
    validator = Draft202012Validator(nncli("schema", "--plugin", "snake.py").json())
    assert validator.is_valid({"model": {"wave": {"type": "snake", "frequency": 2}}})
    assert not validator.is_valid({"model": {"wave": {"type": "snake", "frequency": -2}}})


def test_a_layer_needs_no_docstring(nncli, net):
    Path("snake.py").write_text(re.sub(r'""".*"""', "", BLOCKS["python"]))
    assert "snake" in nncli("layers", "--plugin", "snake.py").stdout


def test_every_command_that_reads_a_recipe_takes_plugins():
    for name, command in typer.main.get_command(app).commands.items():
        options = {option for parameter in command.params for option in parameter.opts}
        assert "--plugin" in options or "--with" not in options, name


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("Scope, Value,", "Scope Value,", 1, "SyntaxError"),
        ("nncli.plugin", "nnclu.plugin", 1, "No module named 'nnclu'"),
        ('"snake"', '"dense"', 4, "there is a layer `dense` already"),
        ('layer("snake")', "layer", 4, "name the type"),
        ("Snake(Layer)", "Snake", 4, "must derive from `Layer`"),
        ("ops.sin", "ops.sine", 13, "`wave` failed: AttributeError"),
        ("return x", "x", None, "must return a Value, not NoneType"),
        ("def build", "def forward", None, "no attribute 'build'"),
    ],
)
def test_an_exception_in_a_plugin_is_an_error_at_its_line(nncli, net, old, new, line, message):
    Path("snake.py").write_text(BLOCKS["python"].replace(old, new))
    errors = nncli("validate", net, "--plugin", "snake.py", status=1).stderr
    assert message in errors and (f"snake.py:{line}:" if line else "net.yaml:2:") in errors


def test_a_plugin_is_a_python_file(nncli, net):
    assert "gone.py does not exist" in nncli("layers", "--plugin", "gone.py", status=1).stderr
    assert "is not a .py file" in nncli("layers", "--plugin", net, status=1).stderr
