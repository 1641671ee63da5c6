"""These tests open the runs in `format_N/`, which every later release must read unchanged.

The first two trained `net.yaml` on the made-up `rows.jsonl`, and `stopped` was interrupted in the
middle of an epoch of the second stage. `predictions.json` holds what `finished` predicted for those
rows. Format 3 has a recipe of its own, which adapts the tiny model in `base`. It was trained in
another folder, so it finds that base by the way from its run.
Tolerances leave room for another processor's rounding.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nncli import NncliError, __version__, api, load
from nncli.training.events import Notice
from tests.helpers import Trained

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(params=["format_1", "format_2"])
def stored(request):
    return Path(__file__).with_name(request.param)


def moved(rows):
    return api.Overrides([f"data.train={json.dumps(str(rows))}"])


def assert_the_stored_predictions(stored, columns):
    expected = json.loads((stored / "predictions.json").read_text())
    assert list(columns["kind"]) == expected.pop("kind")
    for name, values in expected.items():
        np.testing.assert_allclose(columns[name], values, **CLOSE, err_msg=name)


@pytest.mark.parametrize(
    "engine", ["reference", "numpy", pytest.param("fused", marks=pytest.mark.slow)]
)
def test_the_model_predicts_as_it_did(stored, engine):
    overrides = api.Overrides([f"engine={engine}"])
    columns = api.predict(stored / "finished", stored / "rows.jsonl", overrides, probabilities=True)
    assert_the_stored_predictions(stored, columns)


def test_the_model_scores_as_it_did_on_the_same_held_out_rows(stored):
    expected = json.loads((stored / "finished/summary.json").read_text())["metrics"]["valid"]
    found = api.evaluate(stored / "finished", None, moved(stored / "rows.jsonl"))
    assert found["metrics"] == pytest.approx(expected, 1e-4)


def test_the_model_still_knows_its_training_rows(stored, project):
    lines = (stored / "rows.jsonl").read_text().splitlines()
    Path("rows.jsonl").write_text("\n".join(reversed(lines)))
    with pytest.raises(NncliError, match="the valid split is not held out"):
        api.evaluate(stored / "finished", None, moved(project.folder / "rows.jsonl"))


def test_the_run_folders_can_be_compared(stored):
    runs = api.compare([stored / "finished", stored / "stopped"])
    assert [run["steps"] for run in runs] == [24, 13]


def test_a_new_run_can_load_the_model(stored, project):
    source = json.dumps({"source": str(stored / "finished"), "preprocessing": True})
    stages = "train={stages: null, steps: 1, freeze: [hidden], optimizer: {type: sgd, lr: 1e-9}}"
    run = project.train(stored / "net.yaml", f"load={source}", stages)
    assert_the_stored_predictions(
        stored, api.predict(run.folder, stored / "rows.jsonl", probabilities=True)
    )


@pytest.mark.parametrize("version", [__version__, "99.0"], ids=["this release", "a later one"])
def test_the_checkpoint_resumes_to_the_finished_run(stored, project, monkeypatch, version):
    monkeypatch.setattr("nncli.training.resuming.__version__", version)
    folder, events = shutil.copytree(stored / "stopped", project.folder / "run"), []
    summary = api.train(
        stored / "net.yaml", out=folder, resume=True, html=False, callback=events.append
    )
    assert Notice("Resuming after step 13.") in events
    resumed, finished = Trained(folder, summary, events), Trained(stored / "finished", {}, [])
    for name, tensor in finished.tensors.items():
        np.testing.assert_allclose(resumed.tensors[name], tensor, **CLOSE, err_msg=name)
    for new, old in zip(resumed.log, finished.log, strict=True):
        assert new["step"] == old["step"]
        assert new["train"]["loss"] == pytest.approx(old["train"]["loss"], 1e-4)


@pytest.mark.parametrize(
    ("losses", "has_diverged"),
    [
        ({24: 1e9}, True),
        ({20: 1e9}, False),  # it recovered before the kept step, 24
        ({12: 1e6, 24: 1e9}, False),  # the stage began at a thousandth of that
        ({12: 1e-9, 24: 9e3}, False),
    ],
)
def test_the_log_tells_whether_a_run_of_format_1_blew_up(project, losses, has_diverged):
    stored = Path(__file__).with_name("format_1")
    folder = shutil.copytree(stored / "finished", project.folder / "run")
    log = Trained(folder, {}, []).log
    for record in log:
        record["valid"]["loss"] = losses.get(record["step"], 1)
    (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in log))
    if has_diverged:
        for run in (folder, folder / "model.safetensors"):
            with pytest.raises(NncliError, match=r"diverged.* grew from 1 to 1e\+09"):
                api.predict(run, stored / "rows.jsonl")
        (folder / "metrics.jsonl").unlink()  # the model works without its log
    columns = api.predict(folder, stored / "rows.jsonl", probabilities=True)
    assert_the_stored_predictions(stored, columns)


def test_a_searched_ensemble_predicts_and_scores_as_it_did():
    stored = Path(__file__).with_name("format_2")
    run, rows = stored / "ensemble", stored / "rows.jsonl"  # two trials of two folds
    assert_the_stored_predictions(run, api.predict(run, rows, probabilities=True))
    summary = json.loads((run / "summary.json").read_text())
    found = api.evaluate(run, None, moved(rows))
    assert found["metrics"] == pytest.approx(summary["metrics"]["valid"], 1e-4)
    assert found["spread"] == pytest.approx(summary["spread"], abs=1e-4)
    assert [trial["settings"]["model.hidden.units"] for trial in load(run).trials] == [3, 4]


def test_a_run_with_a_base_predicts_as_it_did_and_resumes(project):
    stored = shutil.copytree(Path(__file__).with_name("format_3"), project.folder / "moved")
    api.train(stored / "net.yaml", out=stored / "stopped", resume=True, html=False)
    for run in ("finished", "stopped"):
        columns = api.predict(stored / run, stored / "rows.jsonl", probabilities=True)
        assert_the_stored_predictions(stored, columns)
