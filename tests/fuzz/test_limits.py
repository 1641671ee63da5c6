"""These tests check that exceeding each limit of docs/limits.md gives one located error."""

import numpy as np
import pytest

from nncli.diagnostics import NncliError
from nncli.model.core import budget
from nncli.parallel import machine

DATA = "data: {train: data.npz, fields: {x: {type: number}}}\n"
DENSE = "{type: dense, units: 4}"


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=np.zeros((64, 4)))


def around(node, train="{steps: 1}"):
    return f"{DATA}model:\n  a: {node}\nloss: a**2\ntrain: {train}\n"


def doubling(first, form):
    """Thirty lines, each of which names the one before it twice."""
    lines = (f"  b{n}: {form.replace('@', f'b{n - 1}')}\n" for n in range(1, 30))
    return f"  b0: {first}\n" + "".join(lines)


def nested(form, inner, depth):
    return form.replace("@", nested(form, inner, depth - 1)) if depth else inner


BEYOND = {
    "characters": ("#" * 4_000_001, "too large for a recipe"),
    "nesting": ("vars: " + "[" * 100, "more than 64 deep"),
    "aliases": (
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "200,000 values",
    ),
    "cycle": ("include: net.yaml", "includes itself"),
    "arithmetic": (around("{type: dense, units: 9**9**9}"), "too large"),
    "repeat": (around("{type: dense, units: 4, repeat: 10**9}"), "50,000 layers"),
    "repeats of repeats": (
        around("{type: block, repeat: 1000, body: {b: {type: dense, units: 4, repeat: 100}}}"),
        "50,000 layers",
    ),
    "repeated expressions": (
        around(f"{{type: block, repeat: 9999, body: {{b: {'+'.join(['input'] * 99)}}}}}"),
        "300,000 operations",
    ),
    "copies": (
        around("{type: clone, from: 'ones([10**6])', copies: true, body: {b: input}}"),
        "50,000 layers",
    ),
    "blocks": (
        around("{type: b29}")
        + "blocks:\n"
        + doubling(f"{{body: {{a: {DENSE}}}}}", "{body: {a: {type: @}, b: {type: @}}}"),
        "50,000 layers",
    ),
    "depth": (
        around("{type: b50}")
        + f"blocks:\n  b0: {{body: {{a: {DENSE}}}}}\n"
        + "".join(f"  b{n + 1}: {{body: {{a: {{type: b{n}}}}}}}\n" for n in range(50)),
        "more than 40 deep",
    ),
    "entries": (around("{type: upsample, from: 'x[None]', size: 10**12}"), "is too large"),
    "stride": (around("{type: max_pool, from: 'x[:, None]', stride: 2**62}"), "up to 10000000"),
    "axes": (around(f"x[{'None, ' * 70}]"), "17 axes"),
    "stages": (
        around(DENSE, f"{{steps: 1, stages: {{{''.join(f's{n}: {{}}, ' for n in range(1001))}}}}}"),
        "1000 stages",
    ),
}
GROWING = {
    "use": f"{DATA}model:\n" + doubling(DENSE, "{type: block, body: {p: {use: @}, q: {use: @}}}"),
    "derivatives": around(nested("grad(@, x)", "tanh(x)", 40)),
}


@pytest.mark.parametrize("name", BEYOND)
def test_past_a_limit(project, name):
    text, cause = BEYOND[name]
    (error,) = project.errors(text)
    assert cause in error.message and error.span


@pytest.mark.parametrize("name", GROWING)
@pytest.mark.parametrize("most", [2000, pytest.param(None, marks=pytest.mark.slow)])
def test_what_doubles_line_by_line_is_stopped(project, monkeypatch, name, most):
    monkeypatch.setattr(budget, "MAX_OPERATIONS", most or budget.MAX_OPERATIONS)
    (error,) = project.errors(GROWING[name])
    assert "the model is too large" in error.message and error.span


def test_a_repeat_that_just_fits(project, monkeypatch):
    monkeypatch.setattr(budget, "MAX_LAYERS", 21)  # the repeat, and ten blocks of one layer
    recipe = around(f"{{type: block, repeat: 10, body: {{b: {DENSE}}}}}")
    assert not project.errors(recipe)
    assert project.errors(recipe, "model.a.repeat=11")


def test_checking_stops_after_many_errors_and_keeps_them(project, monkeypatch):
    monkeypatch.setattr(budget, "MAX_ERRORS", 5)
    errors = project.errors(f"{DATA}model:\n" + "".join(f"  a{n}: b{n}\n" for n in range(9)))
    assert [each.message for each in errors[:-1]] == [f"unknown name `b{n}`" for n in range(5)]
    assert errors[-1].message == "checking stops here, after 5 errors"


def test_weights_gradients_and_optimizer_state_must_fit(project, monkeypatch):
    """A million weights take 4 MB. Their gradients, and each of Adam's moments, take as much."""
    recipe = around("{type: dense, units: 200000}")
    monkeypatch.setattr(machine, "_memory_limit", lambda: 16_000_000)
    assert not project.errors(recipe)
    monkeypatch.setattr(machine, "_memory_limit", lambda: 15_999_999)
    (error,) = project.errors(recipe)
    assert "1,000,000 weights" in error.message and "`a`" in error.help and error.span.line == 3
    assert not project.errors(recipe, "train.optimizer=sgd")


@pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
def test_a_batch_must_fit_and_shards_make_room(project, monkeypatch, engine):
    """The layer's values take 40 kB a row, and so 2.56 MB a batch."""
    recipe = around(
        "{type: dense, from: 'ones([100, 1]) * x', units: 100}", "{steps: 1, batch: 64}"
    )
    monkeypatch.setattr(machine, "_memory_limit", lambda: 2_000_000)
    settings = f"engine={engine}", "parallel.backend=none"
    with pytest.raises(NncliError, match="too large for memory: computing 64 rows"):
        project.train(recipe, *settings)
    assert project.train(recipe, *settings, "parallel.shards=32").summary["steps"] == 1


def test_a_batch_beyond_all_addresses(project):
    with pytest.raises(NncliError, match="too large for memory"):
        project.train(around(DENSE, "{steps: 1, batch: 2**62, last_batch: wrap}"), "engine=numpy")


def test_a_stride_beyond_the_image_adds_no_work(project):
    """Only the first pixel is read, with any stride above 1."""
    image = "{type: dense, from: 'reshape(x + 1, [2, 2, 1])', units: 2}"
    recipe = around(f"{{type: block, body: {{b: {image}, c: {{type: conv, kernel: 1}}}}}}")
    near, far = (
        project.train(recipe, f"model.a.body.c={{filters: 2, stride: {n}}}", f"engine={engine}")
        for n, engine in ((2, "reference"), (10**7, "fused"))
    )
    for path, tensor in near.tensors.items():
        np.testing.assert_allclose(far.tensors[path], tensor, atol=1e-6)
