"""These tests compare expressions with NumPy, one row at a time."""

import math

import numpy as np
import pytest

from nncli import api

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "a": RANDOM.normal(size=(3, 3)),
    "b": RANDOM.normal(size=(3, 3)),
    "m": RANDOM.normal(size=(3, 2, 3)),
    "t": RANDOM.normal(size=(3, 2, 3, 4)),
    "s": RANDOM.normal(size=3),
    "k": np.array([2, 0, 1]),
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


NAMES = vars(np) | {
    "sigmoid": sigmoid,
    "log_softmax": log_softmax,
    "erf": np.vectorize(math.erf),
    "norm": np.linalg.norm,
}

# These mean the same in Python, with NumPy's names.
AS_IN_NUMPY = [
    *("a + s", "s - m", "a * m / b", "-a ** 2", "abs(a) ** s", "2 ** -k", "k ** 2", "k / 2"),
    *("a // 0.3", "a % -0.7", "(k - 5) // 2", "(k - 5) % 2", "a ** -1", "a ** 0", "1 / 3 * a"),
    *("a @ b", "m @ a", "a @ transpose(m)", "m @ t", "[1, 2] @ m", "pi * s", "[s, 1, k] + a"),
    *("a < b", "a <= s", "a > 0", "k >= 1", "k == 2", "k != arange(3)", "(a > 0) * b"),
    *("a[0]", "a[-1]", "a[k]", "a[k - 1]", "m[1, k]", "m[:, k]", "m[..., 1:]", "a[::-1]"),
    *("a[::10**18]", "m[:, ::-10**18]"),
    *("a[None]", "a[:, None] * b", "a[[2, 0]]", "m[[0, 1], [2, 1]]", "t[[0, 1], :, [2, 3]]"),
    *("t[1, :, [0, 1]]", "t[:, [[0], [2]], [1, 3]]", "t[..., None, 0]", "a[argmax(b)]"),
    *("sqrt(abs(a))", "square(a)", "exp(k)", "log(abs(a))", "log1p(a * a)", "sin(a)", "cos(a)"),
    *("tanh(a)", "sigmoid(a)", "erf(a)", "minimum(a, b)", "maximum(a, 0)", "clip(a, -0.5, s * s)"),
    *("clip(a, None, 0)", "where(a > 0, m, 2)", "sum(m)", "sum(m, 0)", "sum(a > 0)", "mean(k)"),
    *("mean(t, axis=(0, 2), keepdims=True)", "max(m, axis=-1)", "min(m)", "argmax(m)", "norm(m)"),
    *("argmax(t, axis=1, keepdims=True)", "norm(m, axis=0)", "log_softmax(m, axis=0)", "flip(m)"),
    *("flip(m, 1)", "cumsum(m, axis=0)", "reshape(t, [-1, 2 * 3])", "transpose(t)", "ones([2, 2])"),
    *("transpose(t, [1, 0, 2])", "arange(1, 6, 2)", "zeros(3) + a", "stack([a, b], axis=1)"),
]
DEFINED_BY = {
    "(a > 0) + (b > 0)": "1 * (a > 0) + (b > 0)",
    "a > 0 and not b > 0 or k == 0": "(a > 0) & ~(b > 0) | (k == 0)",
    "-1 < a < 1": "abs(a) < 1",
    "softplus(a)": "log1p(exp(a))",
    "relu(a)": "maximum(a, 0)",
    "leaky_relu(a)": "maximum(a, 0.01 * a)",
    "elu(a)": "where(a > 0, a, expm1(a))",
    "silu(a)": "a * sigmoid(a)",
    "gelu(a)": "a * (1 + erf(a / sqrt(2))) / 2",
    "gelu_tanh(a)": "a * (1 + tanh(sqrt(2 / pi) * (a + 0.044715 * a**3))) / 2",
    "logsumexp(m + 1000)": "log(sum(exp(m))) + 1000",
    "softmax(m)": "exp(log_softmax(m))",
    "cumsum(m)": "cumsum(m, -1)",
    "flatten(t)": "ravel(t)",
    "concat(a, b, [s])": "concatenate([a, b, [s]])",
    "concat(m, [a], axis=0)": "vstack([m, a])",
    "stack(a, b)": "stack([a, b])",
    "one_hot(k, $k.classes + 1)": "eye(4)[k]",
    "cross_entropy(a, k)": "-log_softmax(a)[k]",
    "cross_entropy(a, k, smoothing=0.3)": "-log_softmax(a) @ (0.7 * eye(3)[k] + 0.1)",
    "binary_cross_entropy(a, b)": "-b * log(sigmoid(a)) - (1 - b) * log(sigmoid(-a))",
    "mse(a[:1], s)": "(a[0] - s) ** 2",
    "mae(a, b)": "abs(a - b)",
    "huber(a, b)": "where(abs(a - b) < 1, (a - b) ** 2 / 2, abs(a - b) - 0.5)",
    "stop_gradient(a)": "a",
    "grad(sin(a) * s, a)": "cos(a) * s",
    "grad(grad(s**3, s), s)": "6 * s",
    "grad(a @ w, w)": "a",
    "grad(norm(a * 0), a)": "zeros(3)",
    "grad(a, b)": "zeros(3)",
    "training + progress": "1",
    "a[:$m.size // 3]": "a[:2]",
}


def recipe(model, **more):
    fields = {name: {"type": "category" if name == "k" else "number"} for name in COLUMNS}
    nodes = {"w": {"type": "param", "shape": [3]}, **model}
    data = {"train": "data.npz", "fields": fields}
    return {"dtype": "float64", "data": data, "model": nodes, **more}


def predicted(project, expressions, engine="numpy"):
    data = project.data(**COLUMNS)
    model = {f"e{index}": text for index, text in enumerate(expressions)}
    run = project.train(recipe(model, engine=engine, outputs={name: name for name in model}))
    return api.predict(run.folder, data).values()


@pytest.mark.parametrize("engine", ["reference", "numpy"])
def test_expressions_are_numpys_on_one_row(project, engine):
    cases = {text: text for text in AS_IN_NUMPY} | DEFINED_BY | {"2 ** -k": "2.0 ** -k"}
    rows = [{name: column[row] for name, column in COLUMNS.items()} for row in range(3)]
    for (text, python), found in zip(cases.items(), predicted(project, cases, engine), strict=True):
        expected = np.array([eval(python, dict(NAMES), row) for row in rows], float)
        assert found.shape == expected.shape, text
        np.testing.assert_allclose(found.astype(float), expected, 1e-12, 1e-14, err_msg=text)


def test_random_draws_have_their_distribution_and_are_independent(project):
    uniform, again, normal = predicted(
        project, ["random_uniform([20000])", "random_uniform([20000])", "random_normal([20000])"]
    )
    quantiles = np.linspace(0, 1, 11)
    np.testing.assert_allclose(np.quantile(uniform, quantiles), quantiles, atol=0.01)
    moments = [np.mean(normal**power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.1)
    series = [*uniform, *again, *normal, np.roll(uniform[0], 1)]
    np.testing.assert_allclose(np.corrcoef(series), np.eye(10), atol=0.03)  # four deviations


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("a + m[:, :2]", "cannot add `a` [3] and `m[:, :2]` [2, 2] in `e`"),
        ("a @ m", "[3] has 3 columns and [2, 3] has 2 rows"),
        ("mse(a, m)", "shape [3] does not fit a target of shape [2, 3]"),
        ("concat(a, m)", "cannot join [3] and [2, 3]"),
        ("reshape(m, [4])", "cannot reshape [2, 3] to [4]"),
        ("sum(a, axis=1)", "shape [3] has no axis 1"),
        ("sum(a, axis=s)", "`axis` must be a whole number"),
        ("sum(a, axes=0)", "call it as `sum(x, axis=None, keepdims=False)`"),
        ("a[3]", "index 3 does not fit an axis of 3"),
        ("a[0, 0]", "too many indices"),
        ("a[a > 0]", "use `where"),
        ("a[:k]", "constant whole number"),
        ("a[2:1]", "takes nothing"),
        ("cross_entropy(m, k)", "logits [2, 3] do not fit class indices []"),
        ("sigmod(a)", "did you mean `sigmoid`?"),
        ("m.T", "write `transpose(m)`"),
        ("one_hot(k, k.classes)", "write `$k.classes`"),
        ("a.length", "`pad: true`"),
        ("w.wieght", "`w` has no `wieght`"),
        ("mean_rows(a)", "belongs in `loss` or `metrics`"),
        ("grad(a, k)", "not indices"),
        ("zeros([0])", "not a valid shape"),
        ("a + None", "has no value"),
        ("a * (1 / 0)", "divides by zero"),
    ],
)
def test_a_bad_expression_is_explained_at_its_position(project, expression, said):
    project.data(**COLUMNS)
    (error,) = project.errors(recipe({"e": expression}))
    assert said in f"{error.message} {error.help}"
    assert error.span.text[error.span.column - 1 :][: error.span.length] in expression


def test_an_index_that_is_out_of_range_in_the_data_is_an_error(project):
    with pytest.raises(
        api.NncliError, match="`e0` got the index 3, which is not a whole number from"
    ):
        predicted(project, ["a[k + 1]"])
