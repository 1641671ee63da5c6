"""A written loss or metric skips blanks and padding, and a loss follows `balance`."""

import numpy as np
import pytest

import nncli

NAN = np.nan
X = np.array([1.0, 2, 3, 4])
Y = np.array([10, NAN, 7, NAN])
Z = np.array([NAN, 1, 2, 8])
V = np.array([[1, 5, NAN], [NAN, NAN, NAN], [2, 0, 9], [NAN, 4, NAN]])
C = np.array([0, 0, 0, 1])
BALANCE = np.array([2 / 3, 2 / 3, 2 / 3, 2])
RECIPE = """
dtype: float64
data:
  train: data.npz
  blanks: mask
  fields:
    x: {type: number}
    y: {type: number}
    z: {type: number}
    v: {type: number}
    c: {type: category, balance: true}
model:
  w: {type: param, init: 0.5}
  p: w * x
  q: w + x
  r: w * x + arange(3)
  logits: w * x * arange(2)
outputs: {y: p, z: q, v: r, c: logits}
train: {steps: 1, batch: all, optimizer: {type: sgd, lr: 0.001}}
"""
mean, total = np.nanmean, np.nansum


class At:
    """The model's values for one weight."""

    def __init__(self, w):
        self.w, self.p, self.q, self.r = w, w * X, w + X, w * X[:, None] + np.arange(3)
        self.entropy = np.logaddexp(0, self.p) - C * self.p
        self.balanced = np.average(self.entropy, weights=BALANCE)
        self.y, self.z, self.v = (self.p - Y) ** 2, (self.q - Z) ** 2, (self.r - V) ** 2
        self.rows = self.v[[0, 2, 3]]
        r, v = np.where(np.isnan(V), 0, self.r)[[0, 2, 3]], np.nan_to_num(V)[[0, 2, 3]]
        self.cosine = (r * v).sum(1) / np.linalg.norm(r, axis=1) / np.linalg.norm(v, axis=1)


LOSSES = {
    "mse(p, y)": lambda a: mean(a.y),
    "abs(p - y) / y": lambda a: mean(abs(a.p - Y) / Y),
    "(log(p) - log(y))**2": lambda a: mean(np.log(a.p / Y) ** 2),
    "exp(p) - y * p": lambda a: mean(np.exp(a.p) - Y * a.p),
    "mse(p, y) + 3 * w**2": lambda a: mean(a.y) + 3 * a.w**2,
    "mse(p, y) + q**2": lambda a: mean(a.y) + mean(a.q**2),
    "mse(p, y) + square(p - grad(p, x))": lambda a: mean(a.y) + mean((a.p - a.w) ** 2),
    "((y - q) / p)**2 + log(p)": lambda a: mean(((Y - a.q) / a.p) ** 2 + np.log(a.p)),
    "mse(r, v) + mse(q, z) - 1 + p": lambda a: mean(a.v) + mean(a.z) - 1 + mean(a.p),
    "cross_entropy(logits, c) + sum(logits**2)": lambda a: a.balanced + mean(a.p**2),
    "logsumexp(logits) - logits[c]": lambda a: a.balanced,
    "0.5 * (mse(p, y) + 2 * mse(q, z))": lambda a: mean(a.y) / 2 + mean(a.z),
    "mse(p + q, y + z)": lambda a: mean((a.p + a.q - Y - Z) ** 2),
    "sqrt(mse(2 * w, y) + mse(2 * w, z))": lambda a: np.hypot(2 * a.w - 7, 2 * a.w - 2),
    "sqrt(mse(0 * w, y)) + p / (y - 1)": lambda a: mean(Y + a.p / (Y - 1)),
    "mse(r, v)": lambda a: mean(a.v),
    "mean(mse(r, v))": lambda a: mean(a.v),
    "sum(mse(r, v))": lambda a: mean(total(a.rows, 1)),
    "max(mse(r, v))": lambda a: mean(np.nanmax(a.rows, 1)),
    "mse(r[1], v[1])": lambda a: mean(a.v[:, 1]),
    "mean(mse(r, v)) + mse(p, y)": lambda a: mean(a.v) + mean(a.y),
    "mean(mse(r, v)) * mean(w * arange(3))": lambda a: mean(a.v) * a.w,
    "sum(r * v) / (norm(r) * norm(v))": lambda a: mean(a.cosine),
    "sqrt(mean_rows(mse(p, y)))": lambda a: np.sqrt(mean(a.y)),
    "sqrt(mean_rows(mean(mse(r, v))))": lambda a: np.sqrt(mean(a.v)),
    "cross_entropy(logits, c)": lambda a: a.balanced,
    "binary_cross_entropy(p, c)": lambda a: a.balanced,
    "-log_softmax(logits)[c]": lambda a: a.balanced,
    "-sum(one_hot(c, 2) * log_softmax(logits))": lambda a: a.balanced,
    "cross_entropy(logits, c) + mse(p, y)": lambda a: a.balanced + mean(a.y),
    "target_loss + mae(p, y)": lambda a: (
        mean(a.y) + mean(a.z) + mean(a.v) + a.balanced + mean(np.sqrt(a.y))
    ),
    "mse(p, y) * y.known": lambda a: total(a.y) / 4,
    "where(y.known, mse(p, y), p**2)": lambda a: mean(np.where(np.isnan(Y), a.p**2, a.y)),
    "log(y) * p * y.known": lambda a: total(np.log(Y) * a.p) / 4,
    "(r * v.known) @ v": lambda a: total(a.r * V) / 4,
    "(p - y)**2 + 0 * y.known": lambda a: mean(a.y),
    "sum(mse(r, v)) / maximum(sum(v.known), 1)": lambda a: mean(mean(a.rows, 1)),
    "sum(mse(r, v)) * mean(v.known)": lambda a: total(a.rows, 1) @ [2 / 3, 1, 1 / 3] / 4,
    "sum_rows(mse(p, y)) / sum_rows(y.known)": lambda a: mean(a.y),
    "mse(r[0], v[0]) + mse(r[1], v[1])": lambda a: mean(a.v[:, 0]) + mean(a.v[:, 1]),
    "mse(r[0], v[0]) * v.known[0] + mse(r[1], v[1])": lambda a: (
        total(a.v[:, 0]) / 4 + mean(a.v[:, 1])
    ),
    "{value: 'mse(r, v)', weight: '1 / sum(v.known)'}": lambda a: mean(mean(a.rows, 1)),
    "{value: 'mse(p, y) + mse(q, z)', weight: y.known or z.known}": lambda a: mean(a.y) + mean(a.z),
    "{value: 'mse(p, y)', weight: y.known}": lambda a: mean(a.y),
    "{value: 'mse(p, y)', weight: x}": lambda a: total(a.y * X) / (1 + 3),
}


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=X, y=Y, z=Z, v=V, c=C)


def with_loss(loss):
    return RECIPE + "loss: " + (loss if loss[0] == "{" else repr(loss))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_and_its_gradient_read_only_known_entries(project, loss):
    run, oracle = project.train(with_loss(loss)), LOSSES[loss]
    slope = (oracle(At(0.5 + 1e-6)) - oracle(At(0.5 - 1e-6))) / 2e-6
    assert run.log[0]["train"]["loss"] == pytest.approx(oracle(At(0.5)))
    assert (0.5 - run.tensors["w"]) / 0.001 == pytest.approx(slope)


@pytest.mark.parametrize("loss", ["mse(p, y)", "mse(p, y) + mse(q, z)"])
def test_shards_and_batches_of_blanks_change_nothing(project, loss):
    whole = project.train(with_loss(loss), "parallel.shards=1")
    assert project.train(with_loss(loss), "parallel.shards=4").tensors["w"] == pytest.approx(
        whole.tensors["w"]
    )
    single = project.train(with_loss(loss), "train={steps: 4, batch: 1, optimizer: {lr: 0}}")
    assert single.tensors["w"] == 0.5


def test_metrics_and_sums_skip_blanks_but_are_not_balanced(project):
    metrics = """
metrics:
  bias: p - y
  near: abs(r - v) < 2
  hits: argmax(logits) == c
  variance: mean_rows(y**2) - mean_rows(y)**2
"""
    run, at = project.train(RECIPE + metrics, "train.optimizer.lr=0"), At(0.5)
    found = nncli.load(run.folder).evaluate()
    near = (at.v < 4)[~np.isnan(V)].mean()
    expected = {"bias": mean(at.p - Y), "near": near, "hits": 0.25, "variance": np.nanvar(Y)}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    summed = nncli.api.evaluate(run.folder, None, sums=["squares=mse(p, y)"])
    assert summed["sums"]["squares"] == pytest.approx(total(at.y))


def test_a_loss_written_as_a_node_is_masked_too(project):
    run = project.train(with_loss("error"), "model.error=mse(p, y)")
    assert run.log[0]["train"]["loss"] == pytest.approx(mean(At(0.5).y))


@pytest.mark.parametrize("loss", ["mse(p, y)", "mean(mse(p, y))"])
@pytest.mark.parametrize("outputs", [{"y": "p"}, {"guess": "p"}])
def test_padding_does_not_train_as_zero(project, loss, outputs):
    project.data(who=[1, 2, 2, 3], x=X, y=[10.0] * 4)
    padded = {"type": "number", "window": 4, "pad": True}
    recipe = {
        "data": {"train": "data.npz", "group": "who", "fields": {"x": padded, "y": padded}},
        "model": {"w": {"type": "param"}, "p": "w + 0 * x"},
        "outputs": outputs,
        "loss": loss,
        "train": {"steps": 1, "batch": "all", "optimizer": {"type": "sgd", "lr": 0.5}},
    }
    assert project.train(recipe).tensors["w"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("node", "loss", "message"),
    [
        ("r @ v", "node / sum(v.known)", "of `v` in a way that cannot skip blanks"),
        ("r @ v", "node", "mixes the elements of `v`"),
        ("{type: dense, units: 3, from: v}", "mse(r, node) / sum(v.known)", "through a layer"),
        ("{type: dense, units: 3, from: v}", "mse(r, node)", "`v` is read only through a layer"),
    ],
)
def test_blanks_that_cannot_be_skipped_are_an_error(project, node, loss, message):
    (error,) = project.errors(with_loss(loss), f"model.node={node}")
    assert error.severity == "error" and message in error.message
