"""This module writes files atomically: a reader sees the old file or the new, never a part.

The new file is written in a hidden draft folder beside its path, and is then renamed.
"""

import errno
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from nncli.diagnostics import NncliError

_WAITS = (0.01, 0.03, 0.1, 0.3, 1, 3)  # seconds


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file of a locked run folder."""
    with replace_atomically(path) as draft:
        draft.write_bytes(content)


def replace_atomically(path: Path) -> AbstractContextManager[Path]:
    """Yield a draft that then replaces `path`, a file of a locked run folder.

    A link is replaced and not followed, as it may lead to another run. The draft folder's name is
    fixed, so each write removes what a killed one left.
    """
    folder = path.with_name(f".{path.name}.draft")
    shutil.rmtree(folder, ignore_errors=True)
    folder.unlink(missing_ok=True)
    return _replacing(path, folder)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Open a file that the user named. A link is followed, and a pipe is written in place."""
    try:
        if stream := _open_in_place(path):
            with stream:
                yield stream
            return
        real = path.resolve()
        real.parent.mkdir(parents=True, exist_ok=True)
        folder = real.with_name(f".nncli-{secrets.token_hex(8)}.draft")
        with _replacing(real, folder) as draft, draft.open("wb") as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = "fix that, or give another name; an earlier file of this name is unchanged"
        raise NncliError(f"cannot write {path}: {error.strerror or error}", help=advice) from None


def check_unused(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise NncliError(f"{folder} exists", help="name a new folder, or an empty one")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft that then becomes the folder `path`, which must be absent or empty.

    An empty folder is filled and not replaced, as it may be a mount point or the working folder.
    """
    try:
        (real := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
        place = real if real.is_dir() else real.parent
        with TemporaryDirectory(".draft", ".nncli-", place) as hidden:
            (draft := Path(hidden, "draft")).mkdir()
            yield draft
            if place != real:
                draft.rename(real)
            elif len(list(real.iterdir())) > 1:
                raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
            else:
                for entry in list(draft.iterdir()):
                    entry.rename(real / entry.name)
    except OSError as error:
        message = f"cannot write {path}: {error.strerror or error}"
        raise NncliError(message, help="fix that, or give another name") from None


def _open_in_place(path: Path) -> BinaryIO | None:
    """Open `path` if it is a standard stream, a pipe or a device. Refuse a read-only file."""
    with suppress(FileNotFoundError):
        found = path.stat()
        for stream in (1, 2):  # `/dev/stdout` may lead to a file that the shell appends to
            with suppress(OSError):  # on Windows, all pipes and devices have the number 0
                if found.st_ino and os.path.samestat(found, os.fstat(stream)):
                    return os.fdopen(os.dup(stream), "wb")
        if not stat.S_ISREG(found.st_mode):
            return path.open("wb")
        if not os.access(path, os.W_OK):  # a rename would ignore the file's own permissions
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return None


@contextmanager
def _replacing(path: Path, folder: Path) -> Iterator[Path]:
    """Yield a draft in the new `folder`, which also takes the writer's own temporary files."""
    # On Windows, the file would inherit the folder's private permissions and keep them.
    folder.mkdir(0o777 if sys.platform == "win32" else 0o700)
    try:
        (draft := folder / "draft").touch()
        # safetensors ignores the umask, so a new file gets the permissions of this empty one.
        permissions = (path if path.exists() and not path.is_symlink() else draft).stat()
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could keep the new name and lose its bytes
        _set_permissions(draft, permissions)
        _rename(draft, path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _rename(draft: Path, path: Path) -> None:
    """Replace `path`. Windows refuses while a reader, such as a virus scanner, has either open."""
    for seconds in _WAITS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(seconds)
    draft.replace(path)


def _set_permissions(path: Path, wanted: os.stat_result) -> None:
    """Set the group, owner and mode, as far as the user and the file system allow."""
    for user, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
        with suppress(OSError, AttributeError):  # Windows has no `chown`
            os.chown(path, user, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(wanted.st_mode))
