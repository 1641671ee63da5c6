"""These tests give random recipes `samples`, with their training rows as the conditions."""

import random

import numpy as np
import pytest

import nncli
from nncli.recipe.yaml_io.writing import dump_yaml
from tests.fuzz.recipes import Writer
from tests.fuzz.seeds import MANY
from tests.fuzz.test_recipes import TOLERANCES

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    "seed",
    [pytest.param(x, marks=pytest.mark.slow if x else ()) for x in range(MANY)],
)
def test_many_recipes(project, seed):
    example = Writer(random.Random(seed)).example()
    recipe, columns = example.recipe, example.columns
    recipe["samples"] = {"plain": "out", "noisy": "out + count + random_normal([3])"}
    print(dump_yaml(recipe))
    project.data(**columns)
    folder = project.train(recipe).folder
    own, plain = (
        nncli.load(folder, settings={"engine": x}) for x in (recipe["engine"], "reference")
    )
    many, few = (own.sample(rows, seed=seed, data=columns) for rows in (150, 3))
    assert np.array_equal(many["noisy"][:3], few["noisy"])
    assert len(np.unique(many["noisy"], axis=0)) == 150

    predicted = plain.predict(columns, outputs={"out": "out"})["out"]
    expected = {
        "plain": predicted[np.arange(150) % len(predicted)],
        "noisy": plain.sample(150, seed=seed, data=columns)["noisy"],
    }
    tolerance = TOLERANCES[recipe["dtype"]] / 10
    for name, values in expected.items():
        np.testing.assert_allclose(many[name], values, rtol=tolerance, atol=tolerance)
