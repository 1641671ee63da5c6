"""Atomic writes: a reader sees the old file or the new one, never part of either."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nncli.diagnostics import NncliError


def write_atomically(path: Path, content: bytes) -> None:
    """This writes a file of a locked run folder. It replaces a link, which may lead to another run.

    The draft's name is fixed, so the next write removes what a killed one left.
    """
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    with _replacing(path, draft) as file:
        file.write(content)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """This opens a file that the user named. It follows links, and writes to a pipe in place."""
    try:
        with _opened(path) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = "mend that, or give another name; an earlier file of this name is unchanged"
        raise NncliError(f"cannot write {path}: {error.strerror or error}", help=advice) from None


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    with suppress(FileNotFoundError):
        found = path.stat()
        for stream in (1, 2):  # `/dev/stdout` may lead to a file that the shell appends to
            with suppress(OSError):
                if os.path.samestat(found, os.fstat(stream)):
                    return os.fdopen(os.dup(stream), "wb")
        if not stat.S_ISREG(found.st_mode):
            return path.open("wb")
        if not os.access(path, os.W_OK):  # a rename would ignore the file's own permissions
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    return _replacing(path, path.with_name(f".nncli-{secrets.token_hex(8)}.draft"))


@contextmanager
def _replacing(path: Path, draft: Path) -> Iterator[BinaryIO]:
    try:
        with draft.open("xb") as file:
            if path.exists() and not path.is_symlink():
                _copy_permissions(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the new name and lose its bytes
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """Not every user may set an owner, and not every file system has modes."""
    found = old.stat()
    for user, group in ((-1, found.st_gid), (found.st_uid, -1)):
        with suppress(OSError, AttributeError):  # Windows has no `chown`
            os.chown(new, user, group)
    with suppress(OSError):
        shutil.copymode(old, new)
