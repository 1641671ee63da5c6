"""A NaN prediction is not a class, and so never a hit."""

import json

import pytest

import nncli

RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: category}}}
model:
  logits: sqrt(x) * arange(2)
outputs: {y: logits}
metrics: {hits: argmax(logits) == y, low: "1 - (logits[1] > 1)", inputs: x}
"""


@pytest.mark.parametrize("engine", ["numpy", "fused", "reference"])
def test_no_score_counts_nan_logits(project, engine):
    project.data(x=[1.0, 4.0], y=["a", "b"])
    project.data("test.npz", x=[9.0, -1.0, 16.0], y=["b", "a", "b"])
    with pytest.raises(nncli.NncliError, match=r"`y` is not finite on row 1 .*test\.npz"):
        project.train(RECIPE, "data.test=test.npz", f"engine={engine}", out="run")
    scores = json.loads((project.folder / "run/summary.json").read_text())["metrics"]["test"]
    failed = dict.fromkeys(["loss", "y.accuracy", "y.f1", "y.auc", "hits", "low"])
    assert scores == {**failed, "inputs": 8}
    with pytest.raises(nncli.NncliError, match="`y` is not finite on row 1 "):
        nncli.load(project.folder / "run").evaluate()
