"""This module shows training's progress in a notebook, as one output that is updated in place."""

import sys
import time
from typing import Any, Self

from nncli.export.report.notebook import progress_html
from nncli.training import events
from nncli.wording import counted, number

_SECONDS_BETWEEN = 0.5
_TIME_FRACTION = 0.02  # of the training time, for drawing
_MOST_METRICS = 4


def is_in_notebook() -> bool:
    """Tell whether a Jupyter kernel runs this code. IPython in a terminal has none."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookProgress:
    """A `NotebookProgress` is a callback. Leaving its `with` leaves one line, without curves."""

    def __init__(self) -> None:
        self._status, self._scores = "Reading the data", ""
        self._done: float | None = None
        self._stage = events.StageStarted("", 1, 1)
        self._log: list[dict[str, Any]] = []
        self._started = self._due = time.monotonic()

    def __enter__(self) -> Self:
        from IPython.display import display

        self._handle = display(self._output(), raw=True, display_id=True)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        seconds = time.monotonic() - self._started
        self._status = f"{'Stopped after' if failure else 'Trained in'} {seconds:,.1f} s"
        self._done, self._scores, self._log = (self._done or 0) if failure else 1, "", []
        self._handle.update(self._output(), raw=True)

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Fitting(index, passes):
                self._status, self._done = f"Pass {index}/{passes}", event.done / event.rows
            case events.Precomputing(done, rows):
                self._status, self._done = "Computing the frozen layers once", done / rows
            case events.StageStarted():
                self._stage, self._scores = event, ""
                self._advance(event.done)
            case events.StepEnded(step):
                self._advance(step)
            case events.Evaluated(progress, record):
                self._log.append(record)
                if "fold" not in record:
                    self._advance(progress.step)
                    split = "valid" if record.get("valid") else "train"
                    scores = [f"{name} {number(x)}" for name, x in record.get(split, {}).items()]
                    self._scores = f"{split}: {', '.join(scores[:_MOST_METRICS])}"
            case events.FoldsProgress(ended, folds, done):
                self._status, self._done = f"{ended}/{folds} folds", done
            case events.SearchProgress(trials, done, metric, leaders):
                self._status, self._done = counted(trials, "trial"), done
                self._scores = f"best {metric} {number(leaders[0]['score'])}" if leaders else ""
            case _:
                return
        if (now := time.monotonic()) >= self._due:
            self._handle.update(self._output(), raw=True)
            self._due = now + max(_SECONDS_BETWEEN, (time.monotonic() - now) / _TIME_FRACTION)

    def _advance(self, step: int) -> None:
        stage = self._stage
        now, last = (-(-x // max(1, stage.steps_per_epoch)) for x in (step, stage.steps))
        self._status = f"{stage.name} epoch {max(now, 1)}/{last}" if last else stage.name
        self._done = step / max(1, stage.steps)

    def _output(self) -> dict[str, str]:
        status = "; ".join(filter(None, [self._status.strip(), self._scores]))
        return {"text/plain": status, "text/html": progress_html(status, self._done, self._log)}
