"""Stand-in trackers fail, hang and lag, to show what that does to a run."""

import threading
import time
from pathlib import Path

import pytest

from nncli.diagnostics import NncliError
from nncli.tracking import callback, sender
from tests.cli.conftest import invoke
from tests.tracking.conftest import PLAIN, Killed, at_epoch, curve, interrupt, kill, run


class Recorder:
    title, location = "Recorder", None

    def __init__(self):
        self.updates, self.is_up = [], threading.Event()
        self.is_up.set()

    def start(self, folder, resumed):
        self.ping()

    def send(self, update):
        self.updates.append(update)

    def ping(self):
        self.is_up.wait()

    def close(self):
        pass

    def curve(self, name):
        return [(x.step, x.value) for each in self.updates for x in each.points if x.name == name]


@pytest.fixture
def tracker(monkeypatch):
    monkeypatch.setattr(callback, "_make_tracker", lambda _: made)
    for name in ("_BATCH_SECONDS", "_RETRY_SECONDS", "_LAST_RETRY_SECONDS"):
        monkeypatch.setattr(sender, name, 0.01)
    yield (made := Recorder())
    made.is_up.set()


def test_an_unknown_or_missing_tracker_is_an_error_before_training(recipe, monkeypatch):
    invoke("train", recipe, "--track", "wandb", status=2)
    with pytest.raises(NncliError, match="did you mean `mlflow`"):
        run("train", recipe, ["mlfow"])
    monkeypatch.setattr(callback, "find_spec", lambda _: None)
    for name in ("mlflow", "tensorboard"):
        assert (
            f"needs the `{name}` extra" in invoke("train", recipe, "--track", name, status=1).output
        )
    assert not (Path("run").exists() or Path("runs").exists())


def test_the_status_says_how_the_run_ended(recipe, tracker):
    run("train", recipe, ["x"], *PLAIN, out="a", on=at_epoch(2, interrupt))
    with pytest.raises(Killed):
        run("train", recipe, ["x"], *PLAIN, out="b", on=at_epoch(2, kill))
    with pytest.raises(NncliError):
        run("train", recipe, ["x"], *PLAIN, "train.optimizer={type: sgd, lr: 1e30}", out="c")
    run("train", recipe, ["x"], *PLAIN, out="d")
    ends = [(x.status, x.has_model) for x in tracker.updates if x.status]
    assert ends == [("KILLED", False), ("KILLED", False), ("FAILED", False), ("FINISHED", True)]


def test_a_tracker_that_comes_back_gets_everything(recipe, tracker):
    failed, is_down = threading.Event(), [True]

    def send(update):
        if is_down:
            failed.set()
            raise ConnectionError
        tracker.updates.append(update)

    tracker.send = send
    on = at_epoch(4, lambda: failed.wait() and is_down.clear())
    assert run("train", recipe, ["x"], *PLAIN, on=on)["warnings"] == []
    assert tracker.curve("valid/loss") == curve("run", "valid", "loss")


def test_a_tracker_that_hangs_gives_one_warning(recipe, tracker, monkeypatch):
    monkeypatch.setattr(sender, "_SILENT_SECONDS", 0.01)
    tracker.is_up.clear()
    summary = run("train", recipe, ["x"], *PLAIN)
    assert summary["steps"] == 18 and len(summary["warnings"]) == 1
    assert "gave no answer" in summary["warnings"][0]


def test_a_full_queue_drops_points_but_not_the_end(recipe, tracker, monkeypatch):
    monkeypatch.setattr(sender, "_MAX_POINTS", 1)
    tracker.is_up.clear()
    (warning,) = run("train", recipe, ["x"], *PLAIN, on=at_epoch(6, tracker.is_up.set))["warnings"]
    assert "too slow" in warning and len(tracker.curve("lr")) <= 2
    assert tracker.updates[-1].status == "FINISHED" and tracker.curve("final/test/loss")


@pytest.mark.extended
@pytest.mark.parametrize("limit", [60, 0])
def test_a_slow_upload_may_take_until_the_limit(recipe, tracker, monkeypatch, limit):
    monkeypatch.setattr(sender, "_SILENT_SECONDS", 0.5)
    monkeypatch.setattr(callback, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(callback, "_LAST_SECONDS", limit)
    tracker.send = lambda update: time.sleep(update.has_model * 0.8)
    warnings = run("train", recipe, ["x"], *PLAIN)["warnings"]
    assert [each.endswith("too slow") for each in warnings] == ([] if limit else [True])
