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
from importlib import import_module
from typing import Any


def _end_with_leader() -> None:
    os.read(0, 1)
    os._exit(1)


def _work(path: str, rank: int, size: int) -> None:
    from nncli.parallel.host import HostTeam
    from nncli.parallel.memory import mapped

    team: Any = HostTeam("processes", rank, size, mapped(path))
    for module in sys.argv[4:]:  # while the leader is still reading its data
        import_module(module)
    team.gather(None)[0](team)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the leader too, which decides
    threading.Thread(target=_end_with_leader, daemon=True).start()
    gc.set_threshold(100_000)
    to_leader = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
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
