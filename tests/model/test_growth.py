"""A recipe that doubles in size with each line is refused before much of it is built."""

import pytest

from nncli.model.core.budget import Budget

DOUBLING = {
    "use": lambda x: {"type": "block", "body": {"a": {"use": x}, "b": {"use": x}}},
    "sequential": lambda x: {"type": "sequential", "nodes": [{"use": x}, {"use": x}]},
    "grad": lambda x: f"grad(tanh({x}), x)",
}


@pytest.mark.extended
@pytest.mark.parametrize(("kind", "most"), [("use", 0), ("sequential", 0), ("grad", 30_000)])
def test_exponential_growth_is_refused_early(project, monkeypatch, kind, most):
    made, admit = [], Budget._admit
    monkeypatch.setattr(Budget, "_admit", lambda *given: made.append(admit(*given)))
    model = {"n0": {"type": "dense", "units": 2, "activation": "tanh"}}
    model |= {f"n{n + 1}": DOUBLING[kind](f"n{n}") for n in range(25)}
    data = {"train": "t.csv", "fields": {"x": {"type": "number", "columns": ["a", "b"]}}}
    (error,) = project.errors({"data": data, "model": model, "loss": "sum(n25)"}, data=False)
    assert "too large" in error.message
    assert len(made) <= most + 100  # the fields and the built-in names take a few
