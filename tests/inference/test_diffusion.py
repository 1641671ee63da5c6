"""These tests check the diffusion recipe against DDPM's equations, and judge its samples."""

import signal
from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.api.generating import sample
from nncli.training.events import Evaluated
from tests.parallel.conftest import results

RECIPE = Path(__file__).parents[2] / "recipes/digits-diffusion.yaml"
DIGITS = RECIPE.parent / "data/digits.csv"
SMALL = "vars.width=8", "vars.steps=6", "engine=numpy", "parallel.threads=1"


@pytest.mark.extended
def test_the_loss_and_the_steps_are_those_of_ddpm(project):
    run = project.train(RECIPE, *SMALL, "dtype=float64", "train.steps=3").folder
    names = ["clean", "angle", "noise", "velocity", "sampler.v", "sampler.earlier", "sampler.x"]
    found = api.predict(run, DIGITS, outputs=names)
    clean, angle, noise, velocity, v, chain, last = map(found.get, names)

    # v is the derivative of the noisy picture by the angle.
    noisy = [np.cos(a)[:, None] * clean + np.sin(a)[:, None] * noise for a in (angle, angle + 1e-7)]
    loss = np.mean((velocity - (noisy[1] - noisy[0]) / 1e-7) ** 2)
    assert api.evaluate(run, DIGITS)["metrics"]["loss"] == pytest.approx(loss, 1e-5)

    # The posterior q(x[t - 1] | x[t], x[0]), written in the usual betas.
    bar = np.cos(np.pi / 2 * np.arange(7) / 6) ** 2
    draws = []
    for t in range(1, 6):
        beta, x = 1 - bar[t] / bar[t - 1], chain[:, t]
        start = np.clip(np.sqrt(bar[t]) * x - np.sqrt(1 - bar[t]) * v[:, t - 1], -3, 3)
        mean = np.sqrt(bar[t - 1]) * beta * start + np.sqrt(1 - beta) * (1 - bar[t - 1]) * x
        error = chain[:, t - 1] - mean / (1 - bar[t])
        if t == 1:
            assert abs(error).max() < 1e-9 and np.array_equal(last, chain[:, 0])
        else:
            draws.append(error.ravel() / np.sqrt(beta * (1 - bar[t - 1]) / (1 - bar[t])))
            assert abs(np.mean(draws[-1] * x.ravel())) < 0.015
    np.testing.assert_allclose(np.mean(draws, 1), 0, atol=0.015)
    np.testing.assert_allclose(np.cov(draws), np.eye(4), atol=0.02)


@pytest.mark.slow
def test_workers_and_an_interruption_change_no_bit(project):
    sets = *SMALL, "train.steps=9", "train.evaluate_every=3", "parallel.shards=3"
    whole = project.train(RECIPE, *sets, "parallel.workers=1").folder

    def interrupt(event):
        if isinstance(event, Evaluated):
            signal.raise_signal(signal.SIGINT)

    def resume(workers, **options):
        overrides = api.Overrides([*sets, f"parallel.workers={workers}"])
        return api.train(RECIPE, overrides, out=Path("run"), resume=True, html=False, **options)

    assert resume(1, callback=interrupt)["steps"] < 9
    assert resume(2)["workers"] == 2
    assert results("run") == results(whole)


@pytest.mark.slow
def test_a_classifier_recognises_the_samples_and_none_is_a_copy(project):
    svm = pytest.importorskip("sklearn.svm")
    run = project.train(RECIPE, html=True).folder
    real, table = np.loadtxt(DIGITS, delimiter=",", skiprows=1), sample(run, 500)
    pixels = np.stack([table[f"pixel{at}"] for at in range(64)], 1).clip(0, 16)
    classes = svm.SVC().fit(real[:, :64], real[:, 64]).predict(pixels)
    assert np.mean(classes == table["digit"].astype(int)) > 0.97
    nearest = [np.linalg.norm(real[:, :64] - each, axis=1).min() for each in pixels]
    assert np.median(nearest) > 13  # a real digit's nearest other is 16 away
    assert (run / "report.html").read_text().count("<img") == 70
