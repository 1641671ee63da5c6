"""These tests check the properties that must hold for any recipe."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings

import nncli
from nncli import api
from nncli.recipe.yaml_io.writing import dump_yaml
from tests.fuzz.recipes import Writer, examples
from tests.fuzz.seeds import MANY
from tests.helpers import Project

pytestmark = pytest.mark.extended

TOLERANCES = {"float32": 1e-3, "float64": 1e-9}


@settings(
    max_examples=5,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(examples)
def test_a_few_recipes(example):
    note(dump_yaml(example.recipe))
    with TemporaryDirectory() as folder:
        check(example, Project(Path(folder)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(MANY))
def test_many_recipes(project, seed):
    example = Writer(random.Random(seed)).example()
    print(dump_yaml(example.recipe))
    check(example, project)


def check(example, project):
    project.data(**example.columns)
    start = check_shapes_and_gradients(example, project)
    run = check_engines_agree(example, project, start)
    check_saved_model(example, run)


def check_shapes_and_gradients(example, project):
    """The weights that training starts from are returned."""
    exact = api.Overrides(["dtype=float64", "engine=reference"])
    subject = api.open_for_inspection(project.recipe(example.recipe), exact)
    nodes = subject.stage.evaluation.root.members
    assert {name: nodes[name].value.shape for name in example.shapes} == example.shapes
    found = api.check_gradients(subject)["tensors"]
    assert not [each for each in found if each["status"] == "failed"]
    return subject.plan.initial_tensors(subject.stage), subject.stage.frozen


def check_engines_agree(example, project, start, engines=("numpy", "fused")):
    """`reference` takes each batch whole.

    The run on the recipe's own engine is returned. It alone has a validation split.
    """
    (initial, frozen), recipe = start, example.recipe
    wanted = project.train(recipe, "engine=reference", "parallel.shards=1", out="reference")
    runs = {}
    for engine in engines:
        sets = [f"data.valid={project.folder / 'data.npz'}", "data.allow_leaks=true"]
        scored = sets if engine == recipe["engine"] else []
        runs[engine] = project.train(recipe, f"engine={engine}", *scored, out=engine)
    expected, dtype = wanted.tensors, recipe["dtype"]
    tolerance, rounding = TOLERANCES[dtype], 8 * np.finfo(dtype).eps
    moves = {path: np.abs(expected[path] - initial[path]).max() for path in initial}
    usual = moves["out.weight"] / 100  # for a tensor whose gradient is only rounding
    for engine, run in runs.items():
        for path, found in run.tensors.items():
            allowed = tolerance * max(moves[path], usual) + rounding * np.abs(found).max()
            assert np.abs(found - expected[path]).max() <= allowed, (engine, path)
            assert path not in frozen or np.array_equal(found, initial[path].astype(dtype))
        losses = [each.summary["metrics"]["train"]["loss"] for each in (run, wanted)]
        assert losses[0] == pytest.approx(losses[1], rel=tolerance / 10), engine
    return runs[recipe["engine"]]


def check_saved_model(example, run, rounding=0):
    """It scores as it did in memory, and a row's result is the same in any company."""
    saved, plain = (
        nncli.load(run.folder, settings={"engine": engine})
        for engine in (example.recipe["engine"], "reference")
    )
    columns = example.columns
    assert saved.evaluate(columns) == pytest.approx(
        run.summary["metrics"]["valid"], rel=rounding, abs=rounding, nan_ok=True
    )
    together = plain.predict(columns, outputs={"out": "out"})["out"]
    rows = np.arange(len(together))[::-3]
    apart = saved.predict({key: x[rows] for key, x in columns.items()}, outputs={"out": "out"})
    tolerance = TOLERANCES[example.recipe["dtype"]] / 10
    np.testing.assert_allclose(apart["out"], together[rows], rtol=tolerance, atol=tolerance)
