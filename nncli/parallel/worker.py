"""A worker's program: `python -m nncli.parallel.worker MEETING RANK SIZE [MODULE...]`.

It lives as long as its standard input is open, so it never outlives its leader. If it fails, it
writes the cause to its standard output.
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


def _end_with_leader(pipe: int, meeting: str) -> None:
    os.read(pipe, 1)
    with suppress(OSError):
        Path(meeting).unlink()  # on macOS it is a real file
    os._exit(1)


def _work(path: str, rank: int, size: int) -> None:
    from nncli.parallel.shared_memory import mapped
    from nncli.parallel.shared_memory_group import SharedMemoryGroup

    group: Any = SharedMemoryGroup("processes", rank, size, mapped(path))
    for module in sys.argv[4:]:  # while the leader is still reading its data
        import_module(module)
    group.all_gather_object(None)[0](group)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the leader too, which decides
    gc.set_threshold(100_000)
    from_leader, to_leader = os.dup(0), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):  # plug-ins may print, and on Windows imports block on a busy input
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    threading.Thread(target=_end_with_leader, args=(from_leader, sys.argv[1]), daemon=True).start()
    try:
        _work(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    except Exception as error:
        from nncli.diagnostics import Diagnostic, NncliError

        *_, frame = traceback.extract_tb(error.__traceback__)
        place = f"it was raised at {frame.filename}:{frame.lineno}"
        fault = Diagnostic(f"{type(error).__name__}: {error}", help=place)
        pickle.dump(error.diagnostics if isinstance(error, NncliError) else [fault], to_leader)
        to_leader.flush()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
