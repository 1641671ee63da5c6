"""Event files are read with TensorBoard's own reader, and compared with the run's own files."""

import json
import shutil
from pathlib import Path

import pytest

pytest.importorskip("tensorboardX")
pytest.importorskip("tensorboard")

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from nncli.storage.run_folder import read_log, read_trials
from tests.cli.conftest import invoke
from tests.experiments.conftest import WITHOUT_FOLDS
from tests.tracking.conftest import PLAIN, Killed, at_epoch, curve, kill, run

pytestmark = pytest.mark.extended
TRACK = ["tensorboard"]


def values(name=""):
    """Every value in a folder's files, with none of the purging that would hide a doubled one."""
    for path in sorted(Path("run/tensorboard", name).glob("*tfevents*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            yield from ((event.step, value) for value in event.summary.value)


def points(tag, name=""):
    return [(step, value.simple_value) for step, value in values(name) if value.tag == tag]


def settings(name=""):
    first = next(x for _, x in values(name) if x.metadata.plugin_data.plugin_name == "hparams")
    found = parse_session_start_info_plugin_data(first.metadata.plugin_data.content).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in found.items()}


def test_stages_make_one_curve_and_the_model_is_unchanged(recipe):
    stages = "train.stages={first: {epochs: 2}, second: {epochs: 3}}"
    arguments = ("train", recipe, "--set", WITHOUT_FOLDS, "--set", stages, "--out")
    shown = invoke(*arguments, "run", "--track", "tensorboard", "--track", "tensorboard").stdout
    assert f"tensorboard --logdir {Path('run/tensorboard')}" in shown
    assert [step for step, _ in points("lr")] == [3, 6, 9, 12, 15]  # 45 rows in batches of 16
    assert points("valid/loss") == curve("run", "valid", "loss")
    assert points("train/kind.accuracy") == curve("run", "train", "kind.accuracy")
    test = json.loads(Path("run/summary.json").read_text())["metrics"]["test"]
    assert points("final/test/loss") == [(15, pytest.approx(test["loss"]))]
    assert settings().items() >= {"model.hidden.units": 4, "engine": "numpy"}.items()

    invoke(*arguments, "untracked")
    assert not Path("untracked/tensorboard").exists()
    tracked, untracked = (Path(x, "model.safetensors").read_bytes() for x in ("run", "untracked"))
    assert tracked == untracked


def test_resuming_leaves_no_doubled_or_stale_point_even_in_a_live_reader(recipe):
    sets = (*PLAIN, "train.checkpoint_every=6", "train.schedule={type: cosine}")
    with pytest.raises(Killed):
        run("train", recipe, TRACK, *sets, on=at_epoch(4, kill))
    live = EventAccumulator("run/tensorboard").Reload()
    stale = points("valid/loss")[2]  # after the checkpoint
    assert [each.step for each in live.Tensors("valid/loss")] == [3, 6, 9]

    for _ in range(2):  # the second finds the run finished
        run("train", recipe, TRACK, *sets, "train.epochs=8", resume=True)
        assert points("valid/loss") == curve("run", "valid", "loss")
        assert len(points("valid/loss")) == 8 and stale not in points("valid/loss")
        assert len(points("final/test/loss")) == 1
        seen = [(x.step, x.tensor_proto.float_val[0]) for x in live.Reload().Tensors("valid/loss")]
        assert seen == curve("run", "valid", "loss")


def test_folds_are_sub_runs_and_a_new_run_in_the_folder_replaces_them(recipe):
    with pytest.raises(Killed):
        run("train", recipe, TRACK, on=at_epoch(2, kill))
    summary = run("train", recipe, TRACK, "train.epochs=3", resume=True)
    for fold in range(3):
        assert points("valid/loss", f"fold-{fold}") == curve(f"run/folds/{fold}", "valid", "loss")
        assert len(points("final/valid/loss", f"fold-{fold}")) == 1
    assert points("valid/loss") == []
    assert points("final/spread/loss")[0][1] == pytest.approx(summary["spread"]["loss"])

    shutil.move("run/tensorboard", "kept")
    shutil.rmtree("run")
    shutil.copytree("kept", "run/tensorboard")
    Path("run/tensorboard/notes.txt").write_text("mine")
    run("train", recipe, TRACK, *PLAIN)
    assert points("valid/loss") == curve("run", "valid", "loss")
    assert points("final/spread/loss") == []
    assert {x.suffix for x in Path("run/tensorboard").iterdir()} == {".nncli", ".txt"}


def test_trials_are_sub_runs_whose_curves_outlast_resuming(recipe):
    pytest.importorskip("optuna")
    run("search", recipe, [], "search.trials=1")
    run("search", recipe, TRACK, "search.trials=2", resume=True)
    best = run("search", recipe, TRACK, "search.trials=3", resume=True)["best"]["trial"]
    trials = read_trials(Path("run"))
    scores = [pytest.approx(each["score"]) for each in trials]
    assert points("search/score") == list(zip([1, 2, 3], scores, strict=True))
    for number, trial in enumerate(trials):
        assert settings(f"trial-{number}") == trial["settings"]
        assert points("final/score", f"trial-{number}") == [(trial["steps"], scores[number])]
    assert [len(points("fold-2/valid/loss", f"trial-{x}")) for x in range(3)] == [0, 2, 2]
    own = [(x["step"], x["valid"]["loss"]) for x in read_log(Path("run")) if x["fold"] == 2]
    assert best and points("fold-2/valid/loss", f"trial-{best}") == [*map(pytest.approx, own)]


def test_a_folder_that_cannot_be_written_gives_one_warning(recipe):
    Path("run").mkdir()
    Path("run/tensorboard").write_text("mine")
    (warning,) = run("train", recipe, TRACK, *PLAIN)["warnings"]
    assert "incomplete in TensorBoard" in warning
    assert Path("run/tensorboard").read_text() == "mine" and len(read_log(Path("run"))) == 6
