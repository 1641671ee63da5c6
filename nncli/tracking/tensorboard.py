"""This module writes TensorBoard's event files, in the folder `tensorboard` of a run.

A resumed run gets new files with all the points that it keeps, so none is doubled or stale.
"""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import hparams

from nncli.tracking.tracker import RunUpdate

_FILE = "events.out.tfevents.{}.nncli"


class TensorBoardTracker:
    """A `TensorBoardTracker` writes the run's events, and a folder for each fold or trial."""

    title = "TensorBoard"

    def __init__(self) -> None:
        self.location: str | None = None
        self._writers: dict[str, Any] = {}

    def start(self, folder: Path, resumed: bool) -> None:
        self._folder = (folder / "tensorboard").absolute()
        self._folder.mkdir(exist_ok=True)
        self.location = str(folder / "tensorboard")
        for path in [] if resumed else list(self._folder.glob(f"*/{_FILE.format('*')}")):
            path.unlink()  # of an earlier run in this folder
            with suppress(OSError):
                path.parent.rmdir()

    def send(self, update: RunUpdate) -> None:
        events = []
        if not (writer := self._writers.get(update.name)):
            folder = self._folder / update.name
            earlier = list(folder.glob(_FILE.format("*")))
            if earlier and update.is_replay:
                return
            for path in earlier:  # a running TensorBoard gets stuck if its current file is removed
                if path.stat().st_size:
                    path.write_bytes(b"")
                else:
                    path.unlink()
            folder.mkdir(exist_ok=True)
            writer = RecordWriter(str(folder / _FILE.format(time.time_ns())))
            self._writers[update.name] = writer
            # The start of a session makes a running TensorBoard drop the points that it has read.
            events = [
                Event(wall_time=update.started, file_version="brain.Event:2"),
                Event(wall_time=update.started, session_log=SessionLog(status=SessionLog.START)),
            ]
        if update.settings:
            _, settings, _ = hparams(update.settings, {})
            events.append(Event(wall_time=update.time, summary=settings))
        for name, step, value, at in update.points:
            summary = Summary(value=[Summary.Value(tag=name, simple_value=value)])
            events.append(Event(wall_time=at, step=step, summary=summary))
        for event in events:
            writer.write(event.SerializeToString())
        writer.flush()
        if update.status:
            self._writers.pop(update.name).close()

    def ping(self) -> None:
        self._folder.stat()

    def close(self) -> None:
        pass
