"""A `Run` compiles once, and its calls do not disturb one another."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nncli
from nncli.api import Overrides
from nncli.diagnostics import Report
from nncli.engine.program import Engine
from nncli.inference.opening import open_model

RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
model: {double: 2 * x}
outputs: {y: double}
"""


@pytest.fixture
def run(project):
    project.data(x=[0.0, 1e4], y=[0.0, 2e4])
    return nncli.load(project.train(RECIPE).folder)


@pytest.fixture
def capacities(run, monkeypatch):
    """The capacity of each program that is compiled."""
    found, compile = [], Engine.compile

    def counting(self, graph, capacity, *others):
        found.append(capacity)
        return compile(self, graph, capacity, *others)

    monkeypatch.setattr(Engine, "compile", counting)
    return found


@pytest.mark.parametrize(("sets", "expected"), [([], "fused"), (["engine=numpy"], "numpy")])
def test_much_work_gets_kernels_whatever_engine_trained(project, sets, expected):
    project.data(x=[0.0, 1e4], y=[0.0, 2e4])
    saved = open_model(project.train(RECIPE, "engine=numpy").folder, Report(), Overrides(sets))
    assert saved.runtime([saved.model.objective.outputs["y"]], 10**12).engine.name == expected


def test_a_program_is_compiled_once_for_each_power_of_two(run, capacities):
    for rows in (1, 1, 5, 8, 7, 1, 3000, 1024, 5000, 6):
        x = np.arange(rows) + rows
        np.testing.assert_array_equal(run.predict({"x": x})["y"], 2 * x)
    assert capacities == [1, 8, 1024]


def test_expressions_and_scores_are_compiled_once_too(run, capacities):
    for x in (1.0, 3.0):
        assert run.predict([{"x": x}], outputs={"z": "x + 1"})["z"] == [x + 1]
        assert run.evaluate([{"x": x, "y": 0}])["y.mae"] == 2 * x
    assert capacities == [1, 1]


def test_a_later_call_changes_no_earlier_result(run):
    outputs = {"x": "x", "double": "double"}
    first = run.predict({"x": [1.0, 1.0, 2.0, 4.0]}, outputs=outputs)
    second = run.predict({"x": [3.0, 5.0, 7.0]}, outputs=outputs)  # the same program
    assert first["x"].tolist() == [1, 1, 2, 4]
    assert first["double"].tolist() == [2, 2, 4, 8]
    assert second["double"].tolist() == [6, 10, 14]


def test_threads_can_share_a_run(run, capacities):
    def predict(number):
        return run.predict({"x": np.full(2000, number)})["y"]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(predict, range(100)))
    finally:
        sys.setswitchinterval(interval)
    assert [set(y.tolist()) for y in results] == [{2 * number} for number in range(100)]
    assert capacities == [1024]


def test_a_run_that_has_predicted_can_be_pickled(run):
    run.predict({"x": [1.0]})
    assert pickle.loads(pickle.dumps(run)).predict({"x": [3.0]})["y"] == [6]
