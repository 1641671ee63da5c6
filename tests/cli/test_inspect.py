"""These tests cover the views and errors of `nncli inspect`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from nncli.cli import terminal
from nncli.ir.primitives.transcendental import Tanh

pytestmark = pytest.mark.extended

DEEP = """
    data:
      train: data.npz
      fields: {image: {type: number}, label: {type: category, classes: 1000}}
    blocks:
      residual_unit:
        body:
          downsample:
            type: block
            body:
              conv: {type: conv, filters: 100, kernel: 1}
              norm: {type: batch_norm}
          out: relu(input + downsample)
    model:
      stem: {type: conv, filters: 100, kernel: 1}
      tower: {type: residual_unit, repeat: 4}
      again: {use: tower.3}
      pooled: {type: global_pool}
      fc: {type: dense, units: 1000}
    outputs: {label: fc}
    engine: numpy
    train: {steps: 1, batch: 1, stages: {head: {freeze: [stem, tower.0]}, all: {}}}
"""


@pytest.fixture
def deep(project):
    project.data(image=np.ones((1, 100, 100, 1)), label=[0])
    return project.recipe(DEEP).name


def squeezed(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.slow
def test_a_deep_tree_fits_80_columns_one_line_a_node(nncli, deep):
    result = nncli("inspect", deep)
    assert max(map(len, result.stdout.splitlines())) <= 80 and "…" not in result.stdout
    lines = squeezed(result)
    # Instance 0 is frozen and 3 is shared, so only 1 and 2 fold: three units, and `again`.
    heading, fields, plain_nodes, units = 1, 2, 4, 4
    assert lines.index("") == heading + fields + plain_nodes + units * 5
    assert lines[0].startswith("node type shape params bufs bytes fwd bwd")
    # 100 x 100 + 100 in the convolution, and 2 x 100 in the norm.
    assert any(line.startswith("├0 residual_unit F 100,100,100 10.3k 201 12M") for line in lines)
    assert any(line.startswith("├1..2, each residual_unit 100,100,100 10.3k") for line in lines)
    assert "again shares the parameters of tower.3." in lines


def test_a_wide_terminal_gets_exact_counts_and_words(nncli, deep, monkeypatch):
    monkeypatch.setattr(terminal.out, "width", 120)
    lines = squeezed(nncli("inspect", deep, "--no-timings"))
    assert "stem conv frozen [100,100,100] 200 4 MB" in lines
    assert "tower residual_unit x4 part frozen [100,100,100] 41,200 804 48 MB" in lines
    assert "again residual_unit shared [100,100,100] 10,300 201 12 MB" in lines
    assert "frozen" not in nncli("inspect", deep, "--no-timings", "--stage", "all").stdout


def test_a_narrow_terminal_wraps_and_cuts_nothing(nncli, deep, monkeypatch):
    monkeypatch.setattr(terminal.out, "width", 40)
    table = nncli("inspect", deep, "--no-timings").stdout.partition("\n\n")[0]
    assert "…" not in table and "41.2k" in table


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--select hiden", "did you mean `hidden`?"),
        ("--stage head", "no stage `head`"),
        ("--trace --rows 3,20-24", "no row 24"),
        ("--gradcheck --set train.freeze=type=dense", "no gradient to check"),
    ],
)
def test_what_is_not_there_is_an_error(nncli, recipe, options, message):
    assert message in nncli("inspect", recipe, *options.split(), status=1).stderr


@pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
def test_the_code_is_python(nncli, recipe, engine):
    if engine == "fused":
        pytest.importorskip("llvmlite")
    code = nncli("inspect", recipe, "--code", "--set", f"engine={engine}").stdout
    assert "run" in compile(code, "step", "exec").co_names


def test_a_run_whose_data_is_gone_can_be_inspected(nncli, run):
    before = nncli("inspect", run, "--json").json()
    shutil.move(Path(run, "model.safetensors"), "alone.safetensors")
    Path("rows.csv").unlink()
    quick = nncli("inspect", "alone.safetensors", "--json", "--no-timings")
    assert quick.json()["fingerprint"] == before["fingerprint"] and not quick.stderr
    for view in ([], ["--trace"], ["--gradcheck"]):
        result = nncli("inspect", "alone.safetensors", *view)
        assert "random rows" in result.stderr and "logits" in result.stdout


@pytest.mark.parametrize(
    "setting", ["train.freeze='*'", "outputs=null", "outputs.label=stop_gradient(logits)"]
)
def test_a_stage_with_nothing_to_train_shows_its_forward_pass(nncli, recipe, setting):
    assert "nothing to train" in nncli("inspect", recipe, "--set", setting).stdout
    parts = nncli("inspect", recipe, "--set", setting, "--trace", "--json").json()["parts"]
    assert len(parts) == 2 + 2 * 3 and not any(part["gradient"] for part in parts)


def test_a_trace_names_rows_frozen_nodes_and_the_first_nan(nncli, recipe):
    sets = ["--set", "train.freeze=hidden", "--set", "model.logits.from=log(hidden - 2)"]
    result = nncli("inspect", recipe, "--trace", "--rows", "3,17,20-21", *sets)
    lines = squeezed(result)
    assert lines.count("no gradient: frozen") == 3
    assert "logits - - - - 0% 24" in lines
    assert "The loss is NaN on 4 training rows." in lines
    assert re.findall(r"(\d+) is row \d+ of rows.csv", result.stdout) == ["3", "17", "20", "21"]
    assert lines[-1] == "The first that is not finite is the value of logits."


def test_a_wrong_gradient_fails_the_check(nncli, recipe, monkeypatch):
    assert "4 of 4 gradients agree" in nncli("inspect", recipe, "--gradcheck").stdout
    monkeypatch.setattr(Tanh, "gradient", lambda self, dy, y, x: (dy * (1.001 - y * y),))
    assert "2 of 4 gradients agree" in nncli("inspect", recipe, "--gradcheck", status=1).stdout
    tensors = nncli("inspect", recipe, "--gradcheck", "--json", status=1).json()["tensors"]
    assert [each["status"] for each in tensors] == ["failed", "failed", "ok", "ok"]


def test_curvature_shows_eigenvalues_by_falling_size(nncli, recipe):
    sizes = list(map(abs, nncli("inspect", recipe, "--curvature", "--json").json()["eigenvalues"]))
    assert len(sizes) == 5 and sizes == sorted(sizes, reverse=True)
    assert "on 3 training rows" in nncli("inspect", recipe, "--curvature", "--rows", "0-2").stdout


@pytest.mark.parametrize(("format", "start"), [("mermaid", "flowchart"), ("dot", "digraph")])
def test_a_diagram_is_alone_on_stdout(nncli, recipe, format, start):
    text = nncli("inspect", recipe, "--format", format, "--select", "hidden").stdout
    assert text.startswith(start) and "hidden" in text and "logits" not in text
