"""These tests train the shipped recipes that have fitted layers."""

from pathlib import Path

import numpy as np

from nncli import api

RECIPES = Path(__file__).parents[2] / "recipes"
ALONE = "parallel={backend: none, workers: 1, threads: 1}"


def test_slow_features_recovers_the_driving_force(project):
    run = project.train(RECIPES / "slow-features.yaml", ALONE)
    found = api.predict(run.folder, RECIPES / "data/logistic-map.csv")["force"][:, 0]
    time = (np.arange(len(found)) + 4.5) / 10_000  # the middle of each window
    force = sum(np.sin(speed * np.pi * time) for speed in (10, 22, 26))
    assert abs(np.corrcoef(found, force)[0, 1]) > 0.999


def test_slow_hierarchy_follows_the_slow_grating(project):
    run = project.train(RECIPES / "slow-hierarchy.yaml", ALONE)
    found = api.predict(run.folder, video := RECIPES / "data/video.npz")["features"]
    assert abs(np.corrcoef(found[:, 0], np.load(video)["phase"])[0, 1]) > 0.9


def test_digits_are_classified_without_a_gradient_step(project):
    summary = project.train(RECIPES / "digits-fda.yaml", ALONE).summary
    assert summary["steps"] == 0 and summary["metrics"]["test"]["digit.accuracy"] > 0.96


def test_digits_are_restored_top_down(project):
    scores = project.train(RECIPES / "digits-reconstruction.yaml", ALONE).summary["metrics"]["test"]
    assert scores["error"] < scores["variance"] / 5
