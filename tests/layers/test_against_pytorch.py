"""These tests compare each layer's initialisation and training with stored results of PyTorch."""

import numpy as np
import pytest

from tests.oracles.stored import read_cases

LAYERS = read_cases("layers")
INITIALISERS = read_cases("initialisers")


@pytest.mark.parametrize("engine", ["numpy", pytest.param("fused", marks=pytest.mark.extended)])
@pytest.mark.parametrize("name", LAYERS)
def test_three_steps_follow_pytorch(project, name, engine):
    LAYERS[name].assert_followed_by(LAYERS[name].train(project, f"engine={engine}"))


@pytest.mark.parametrize("name", LAYERS)
def test_a_sound_layer_has_no_error_without_data(project, name):
    recipe = LAYERS[name].recipe
    assert project.errors(recipe, data=False) == []
    assert project.errors(recipe, "model.h=x", "loss=sum(layer) * sum(gain)", data=False) == []


@pytest.mark.parametrize("name", INITIALISERS)
def test_tensors_start_with_pytorchs_distribution(project, name):
    case = INITIALISERS[name]
    tensors = case.train(project).tensors
    assert tensors.keys() == case.answers["quantiles"].keys()
    shares = np.array(case.answers["shares"])
    for path, quantiles in case.answers["quantiles"].items():
        entries = tensors[path].reshape(-1, 1)
        if quantiles[0] == quantiles[-1]:
            assert (entries == quantiles[0]).all(), path
        else:
            binomial_deviation = np.sqrt(shares * (1 - shares) / len(entries))
            assert (abs((entries < quantiles).mean(0) - shares) < 4 * binomial_deviation).all(), (
                path
            )
