"""No text of a recipe or a model becomes code."""

import ast
import builtins
import io
import tokenize

import numpy as np
import pytest

import nncli
from nncli.engine import program
from nncli.engine.llvm import cache
from nncli.engine.program import Engine
from nncli.ir import ops
from nncli.ir.graph import Graph, Input
from nncli.ir.types import ORIGIN, Origin, Type, using

MARK = "usertext"
BREAKS = ["\n", "\r", "\\\n", "\x0c", "\x85", "\u2028", "\0", "'", '"""', ")", "{0}", "\\"]
TEXTS = [f"{MARK}{each}{MARK}(){each}" for each in BREAKS]


@pytest.fixture
def sources(monkeypatch):
    """All that is handed to Python's compiler or to the kernels'."""
    seen, load_kernel = [], cache.load_kernel

    def compile_module(source, *rest):
        seen.append(source)
        return builtins.compile(source, *rest)

    monkeypatch.setattr(program, "compile", compile_module, raising=False)
    monkeypatch.setattr(cache, "load_kernel", lambda x: seen.append(x) or load_kernel(x))
    return seen


def assert_only_in_comments(sources):
    assert any(MARK in source for source in sources)
    for source in sources:
        assert MARK not in ast.dump(ast.parse(source))
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            assert MARK not in token.string or token.type == tokenize.COMMENT
        assert all(line.isascii() and line.isprintable() for line in source.split("\n"))


@pytest.mark.parametrize("engine", ["numpy", "fused"])
@pytest.mark.parametrize("timed", [False, True])
def test_any_label_or_path_in_a_graph(sources, engine, timed):
    for text in TEXTS:
        with using(ORIGIN, Origin(text)):
            x = Input(text, Type((), "float64"))()
            graph = Graph.of([ops.relu(x) * 3])
        compiled, out = Engine(engine, timed).compile(graph, 1), np.zeros(1)
        compiled.bind([np.array([2.0])], [out], 1, clock=[].append)()
        assert out == 6
    assert_only_in_comments(sources)


@pytest.mark.parametrize("engine", ["numpy", "fused"])
def test_a_recipe_and_its_saved_model(project, sources, engine):
    column, label, output, metric, stage = (text.replace("\0", "") for text in TEXTS[:5])
    project.data(**{column: np.eye(4), "y": [label, TEXTS[7]] * 2})
    cases = {f"{MARK}é": {"when": "input[0] > 0", "body": {MARK: "input[argmax(input)] * input"}}}
    cases["__import__"] = {"body": {MARK: {"type": "dense", "units": 4}}}
    model = {
        f"{MARK}_loop": {"type": "loop", "steps": 2, "body": {"run": f"tanh({MARK})"}},
        f"{MARK}_switch": {"type": "switch", "from": f"{MARK}_loop[0]", "cases": cases},
        "arena": {"type": "dense", "units": 2},
    }
    fields = {MARK: {"type": "number", "column": column}, "y": {"type": "category"}}
    recipe = {
        "engine": engine,
        "data": {"train": "data.npz", "fields": fields},
        "model": model,
        "outputs": {"y": "arena", output: "sin(arena)"},
        "metrics": {metric: "cos(arena)"},
        "train": {"stages": {stage: {"steps": 1}}},
    }
    run = nncli.load(project.train(recipe, out="run").folder, settings={"engine": engine})
    assert output in run.predict({column: np.eye(4)})
    found = run.predict({column: np.eye(4)}, outputs={TEXTS[8]: f"{MARK} * 2"})
    assert found[TEXTS[8]].tolist() == (2 * np.eye(4)).tolist()
    assert_only_in_comments(sources)
