"""Probabilities are never taken for logits."""

import numpy as np
import pytest

import nncli

RECIPE = """
data: {train: data.npz, fields: {x: {type: number, shape: [1]}, y: {type: category}}}
model:
  out: {type: dense, units: 2}
outputs: {y: out}
load: start.safetensors
train: {steps: 1, optimizer: {lr: 0}}
"""


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=[-1.0, 1.0], y=["a", "b"])
    project.weights({"out.weight": np.float32([[-2], [2]]), "out.bias": np.float32([0, 0])})


@pytest.mark.parametrize(
    "sets",
    [
        ["model.out.activation=softmax"],
        ["model.out.activation=log_softmax"],
        ["model.chances=softmax(out)", "model.alias=chances", "outputs.y=alias"],
        ["outputs.y=exp(out) / sum(exp(out))"],
        ["outputs.y=log(softmax(out))"],
        ["model.out.activation=softmax", "loss=-log(out[y])"],
    ],
)
def test_a_final_softmax_is_applied_once(project, sets):
    run, chance = project.train(RECIPE, *sets), 1 / (1 + np.exp(-4))
    assert run.log[0]["train"]["loss"] == pytest.approx(-np.log(chance), rel=1e-4)
    found = nncli.load(run.folder).predict({"x": [1.0]})
    assert (found["y"][0], found["y_probability"][0]) == ("b", pytest.approx(chance))


@pytest.mark.parametrize(
    ("sets", "function"),
    [
        (["model.out.activation=sigmoid"], "sigmoid"),
        (["model.p=sigmoid(out[0])", "outputs.y=stack(1 - p, p)"], "sigmoid"),
        (["outputs.y=(softmax(out) + softmax(2 * out)) / 2"], "softmax"),
        (["model.out.activation=softmax", "outputs.y=clip(out, 1e-7, 1)"], "softmax"),
        (["outputs.y=minimum(maximum(softmax(out), 1e-7), 1)"], "softmax"),
        (["model.out.activation=sigmoid", "outputs.y=out / sum(out)"], "/ sum(...)"),
        (["outputs.y=softplus(out) / (sum(softplus(out)) + 1e-9)"], "/ sum(...)"),
        (["outputs.y=log_softmax(sigmoid(out))"], "sigmoid"),
        (["loss=-log_softmax(sigmoid(out))[y]"], "sigmoid"),
        (["outputs.y=softmax(softmax(out))"], "softmax"),
        (["model.out.activation=softmax", "loss=cross_entropy(out, y)"], "softmax"),
        (["loss=binary_cross_entropy(sigmoid(out[0]), y)"], "sigmoid"),
        (["model.out.activation=softmax", "metrics.sure=max(softmax(out))"], "softmax"),
    ],
)
def test_other_probabilities_are_refused_as_logits(project, sets, function):
    (error,) = project.errors(RECIPE, *sets)
    assert error.severity == "error" and f"remove that `{function}`" in error.help


@pytest.mark.parametrize(
    "logits",
    [
        "out * sigmoid(out)",
        "10 * sigmoid(out)",
        "out + softmax(out)",
        "exp(log_softmax(sigmoid(out))) * out",
        "log_softmax(sigmoid(out)) @ stack(out, out)",
        "logsumexp(sigmoid(out)) + out",
    ],
)
def test_logits_may_be_computed_from_probabilities(project, logits):
    assert not project.errors(
        RECIPE, f"outputs.y={logits}", "model.z=" + logits, "loss=cross_entropy(z, y)"
    )
