"""These helpers train the small table of the experiments' tests with a tracker."""

import json
import os
import signal
from pathlib import Path

import pytest

from nncli import api
from nncli.diagnostics import Diagnostic
from nncli.training.events import Evaluated
from tests.experiments.conftest import WITHOUT_FOLDS, columns, recipe  # noqa: F401 (fixtures)
from tests.parallel.conftest import start  # noqa: F401 (a fixture)

PLAIN = (WITHOUT_FOLDS, "train.epochs=6")


class Killed(BaseException):
    """This ends training at once, with no checkpoint."""


def run(command, path, track, *sets, out="run", html=False, on=None, **options):
    """Return the summary, with the `warnings` too. `on` gets each event."""
    warnings = []

    def callback(event):
        if isinstance(event, Diagnostic):
            warnings.append(event.message)
        if on:
            on(event)

    options |= {"out": Path(out), "html": html, "track": track, "callback": callback}
    return getattr(api, command)(path, api.Overrides(sets), **options) | {"warnings": warnings}


def at_epoch(epoch, action):
    def on(event):
        if isinstance(event, Evaluated) and event.record["epoch"] == epoch:
            action()

    return on


def kill():
    raise Killed


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def curve(folder, split, name):
    """The steps and values of one metric in a run's own log."""
    log = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [(each["step"], pytest.approx(each[split][name], rel=1e-6)) for each in log]
