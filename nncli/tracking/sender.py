"""This module calls a tracker from a background thread, so that training never waits for it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from nncli.tracking.tracker import RunUpdate, Tracker

_MAX_POINTS = 200_000  # that wait to be sent; a resumed run sends those that were dropped
_SILENT_SECONDS = 10.0  # without an answer, after which a tracker counts as down
_BATCH_SECONDS = 1.0  # between two rounds of sending, and between two pings
_RETRY_SECONDS = 5.0
_LAST_RETRIES, _LAST_RETRY_SECONDS = 2, 0.5  # of a call that fails once the run has ended


class Sender:
    """A `Sender` queues a tracker's updates, and repeats a failed call until the run ends.

    Updates of one run, fold or trial merge while they wait, so a slow tracker gets fewer calls.
    """

    def __init__(self, tracker: Tracker, folder: Path, resumed: bool) -> None:
        self.tracker = tracker
        self._waiting: dict[str, RunUpdate] = {}
        self._points = 0
        self._lock = threading.Lock()
        self._closing, self._ended = threading.Event(), threading.Event()
        self._unanswered_since: float | None = None
        self._failure: tuple[float, str] | None = None
        """Since when the current call has been failing, and its last error."""
        self._loss: str | None = None
        start = partial(tracker.start, folder, resumed)
        for target in (partial(self._send_all, start), self._watch):
            threading.Thread(target=target, name="nncli tracking", daemon=True).start()

    def put(self, update: RunUpdate) -> None:
        """Queue an update, which from now on belongs to the sender."""
        with self._lock:
            if self._points >= _MAX_POINTS and not update.status:
                update.points, self._loss = [], "is too slow"
            self._points += len(update.points)
            if earlier := self._waiting.get(update.name):
                earlier.extend(update)
            else:
                self._waiting[update.name] = update
            if update.status:  # so the run ends after its folds and trials
                self._waiting[update.name] = self._waiting.pop(update.name)

    @property
    def problem(self) -> str | None:
        """What is wrong with the tracker, if anything, as the rest of a sentence about it."""
        failure, limit = self._failure, time.monotonic() - _SILENT_SECONDS
        if failure and (failure[0] < limit or self._ended.is_set()):
            return f"failed: {failure[1]}"
        return f"gave no answer for {_SILENT_SECONDS:g} s" if self._is_silent else self._loss

    def close(self) -> None:
        """Say that no more updates will come."""
        self._closing.set()

    def wait(self, deadline: float) -> bool:
        """Wait while the tracker answers, and return False if the deadline came first."""
        while not (self._ended.wait(0.05) or self._is_silent):
            if time.monotonic() > deadline:
                return False
        return True

    def abandon(self) -> None:
        """Make no further call. One that hangs is left to its daemon thread."""
        self._ended.set()
        self._closing.set()
        self.tracker.close()

    @property
    def _is_silent(self) -> bool:
        since = self._unanswered_since
        return since is not None and time.monotonic() - since > _SILENT_SECONDS

    def _send_all(self, start: Callable[[], None]) -> None:
        is_alive = self._call(start)
        while is_alive:
            is_last = self._closing.is_set()
            for _ in range(len(self._waiting)):
                is_alive = is_alive and self._call(partial(self.tracker.send, self._take()))
            if is_last:
                break
            self._closing.wait(_BATCH_SECONDS)
        self._ended.set()

    def _take(self) -> RunUpdate:
        with self._lock:
            update = self._waiting.pop(next(iter(self._waiting)))
            self._points -= len(update.points)
        return update

    def _call(self, call: Callable[[], None]) -> bool:
        """Make a call until it succeeds, and return False if it is time to give up."""
        retries = _LAST_RETRIES
        while retries >= 0 and not self._ended.is_set():
            self._unanswered_since = time.monotonic()
            try:
                call()
                self._failure = None
                return True
            except Exception as error:
                since = self._failure[0] if self._failure else time.monotonic()
                self._failure = since, str(error) or type(error).__name__
            finally:
                self._unanswered_since = None
            if self._closing.is_set():
                retries -= 1
                self._ended.wait(_LAST_RETRY_SECONDS if retries >= 0 else 0)
            else:
                self._closing.wait(_RETRY_SECONDS)
        return False

    def _watch(self) -> None:
        """Ping the tracker during a long call, to tell a slow upload from one that hangs."""
        while not self._ended.wait(_BATCH_SECONDS):
            since = self._unanswered_since
            if since is not None and time.monotonic() - since > _BATCH_SECONDS:
                with suppress(Exception):
                    self.tracker.ping()
                    if self._unanswered_since == since:
                        self._unanswered_since = time.monotonic()
