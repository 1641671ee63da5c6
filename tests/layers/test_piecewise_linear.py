"""This test compares `piecewise_linear` with NumPy's interpolation."""

import numpy as np
import pytest

import nncli


@pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
def test_each_output_interpolates_the_sums_of_its_rises_about_their_mean(project, engine):
    x = np.random.default_rng(0).uniform(-0.2, 1.2, (9, 3))
    project.data(x=x)
    trained = project.train("""
    data: {train: data.npz, fields: {x: {type: number}}}
    model: {curves: {type: piecewise_linear, units: 2, bins: 5, init: normal}}
    outputs: {out: curves}
    """)
    found = nncli.load(trained.folder, settings={"engine": engine}).predict({"x": x})["out"]
    for column, unit in np.ndindex(3, 2):
        knots = np.cumsum([0, *trained.tensors["curves.weight"][column, unit]])
        wanted = np.interp(x[:, column], np.linspace(0, 1, 6), knots) - np.trapezoid(knots, dx=0.2)
        np.testing.assert_allclose(found[:, column, unit], wanted, atol=1e-5)
