"""A NaN prediction is no class, and so no hit."""

import math

import pytest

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
    run = project.train(RECIPE, "data.test=test.npz", f"engine={engine}")
    scores = run.summary["metrics"]["test"]
    assert scores.pop("inputs") == pytest.approx(8)
    assert all(score is None or math.isnan(score) for score in scores.values())
    assert {"y.accuracy", "y.f1", "y.auc", "hits", "low"} <= scores.keys()
