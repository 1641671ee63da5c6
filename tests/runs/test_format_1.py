"""Runs that nncli 0.1.0 saved, in `format_1/`. Every later release must open them unchanged.

Both trained `net.yaml` on the made-up `rows.jsonl`, and `stopped` was interrupted in the middle of
an epoch of the second stage. `predictions.json` holds what `finished` predicted for those rows.
Tolerances leave room for another processor's rounding.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nncli import __version__, api
from nncli.training.events import Notice
from tests.helpers import Trained

STORED = Path(__file__).with_name("format_1")
FINISHED = STORED / "finished"
MOVED = api.Overrides([f"data.train={json.dumps(str(STORED / 'rows.jsonl'))}"])
METRICS = json.loads((FINISHED / "summary.json").read_text())["metrics"]
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def assert_the_stored_predictions(columns):
    stored = json.loads((STORED / "predictions.json").read_text())
    assert list(columns["kind"]) == stored.pop("kind")
    for name, values in stored.items():
        np.testing.assert_allclose(columns[name], values, **CLOSE, err_msg=name)


@pytest.mark.parametrize(
    "engine", ["reference", "numpy", pytest.param("fused", marks=pytest.mark.slow)]
)
def test_the_model_predicts_as_it_did(engine):
    overrides = api.Overrides([f"engine={engine}"])
    columns = api.predict(FINISHED, STORED / "rows.jsonl", overrides, probabilities=True)
    assert_the_stored_predictions(columns)


def test_the_model_scores_as_it_did_on_the_same_held_out_rows():
    assert api.evaluate(FINISHED, None, MOVED)["metrics"] == pytest.approx(METRICS["valid"], 1e-4)


def test_the_run_folders_can_be_compared():
    runs = api.compare([FINISHED, STORED / "stopped"])
    assert [run["steps"] for run in runs] == [24, 13]


def test_a_new_run_can_load_the_model(project):
    source = json.dumps({"source": str(FINISHED), "preprocessing": True})
    stages = "train={stages: null, steps: 1, freeze: [hidden], optimizer: {type: sgd, lr: 1e-9}}"
    run = project.train(STORED / "net.yaml", f"load={source}", stages)
    assert_the_stored_predictions(
        api.predict(run.folder, STORED / "rows.jsonl", probabilities=True)
    )


@pytest.mark.parametrize("version", [__version__, "99.0"], ids=["this release", "a later one"])
def test_the_checkpoint_resumes_to_the_finished_run(project, monkeypatch, version):
    monkeypatch.setattr("nncli.training.resuming.__version__", version)
    folder, events = shutil.copytree(STORED / "stopped", project.folder / "run"), []
    summary = api.train(
        STORED / "net.yaml", out=folder, resume=True, html=False, listener=events.append
    )
    assert Notice("Resuming after step 13.") in events
    resumed, finished = Trained(folder, summary, events), Trained(FINISHED, {}, [])
    for name, tensor in finished.tensors.items():
        np.testing.assert_allclose(resumed.tensors[name], tensor, **CLOSE, err_msg=name)
    for new, old in zip(resumed.log, finished.log, strict=True):
        assert new["step"] == old["step"]
        assert new["train"]["loss"] == pytest.approx(old["train"]["loss"], 1e-4)
