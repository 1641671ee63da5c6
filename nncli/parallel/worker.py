"""This module is the program of a spawned worker.

Its command is `python -m nncli.parallel.worker CONTROL_PATH RANK SIZE [MODULE...]`. It exits when
its standard input closes, so it never outlives rank 0. Both that and its standard output carry
pickled messages. If it fails, its last message is a list of diagnostics.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from nncli.parallel.channel import PipeChannel


def _listen(pipe: int, channel: PipeChannel, control: str) -> None:
    """Receive messages until rank 0 closes the pipe or dies, and then end this process."""
    with suppress(EOFError, pickle.UnpicklingError), os.fdopen(pipe, "rb") as messages:
        while True:
            channel.inbox.put(pickle.load(messages))
    with suppress(OSError):
        Path(control).unlink()  # on macOS it is a real file
    os._exit(1)


def main(path: str, rank: str, size: str, *modules: str) -> None:
    """Join the process group, and call the function that rank 0 sends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches rank 0 too, which decides
    gc.set_threshold(100_000)
    from_parent, to_parent = os.dup(0), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):  # plug-ins may print, and on Windows imports block on a busy input
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    channel = PipeChannel({0: to_parent})
    threading.Thread(target=_listen, args=(from_parent, channel, path), daemon=True).start()
    try:
        from nncli.parallel.shared_memory import SharedMemoryGroup, map_shared

        group: Any = SharedMemoryGroup("processes", int(rank), int(size), map_shared(path))
        group.channel = channel
        for module in modules:  # while rank 0 is still reading its data
            import_module(module)
        group.all_gather_object(None)[0](group)
    except Exception as error:
        from nncli.diagnostics import Diagnostic, NncliError

        *_, frame = traceback.extract_tb(error.__traceback__)
        origin = f"it was raised at {frame.filename}:{frame.lineno}"
        unexpected = Diagnostic(f"{type(error).__name__}: {error}", help=origin)
        pickle.dump(error.diagnostics if isinstance(error, NncliError) else [unexpected], to_parent)
        to_parent.flush()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
