"""This module keeps results that come from large data in files, for later runs, folds and trials.

An entry's name is a hash of the content of all its inputs and of the code, so it is never stale.
It holds the result's arrays, which are mapped, and then a pickle of the rest. An entry appears
whole or not at all, and a process that uses one has it open, so any may be deleted at any time.
"""

from __future__ import annotations

import functools
import hashlib
import io
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, ParamSpec, TypeVar

import numpy as np

from nncli import locations
from nncli.diagnostics import NncliError
from nncli.sources.large.array import LargeArray, blocks, raw_bytes
from nncli.sources.large.maps import map_file
from nncli.sources.progress import advance

P = ParamSpec("P")
T = TypeVar("T")

LEAST_FILE_BYTES = 1 << 24
"""Smaller files are read again each time."""
_DEFAULT_GB = 30
_READ_BYTES = 1 << 18
_ALIGNMENT = 64


def cached(function: Callable[P, T]) -> Callable[P, T]:
    """Cache a pure function of picklable arguments, whenever one of them `is_large`."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if not _any_is_large(arguments):
            return function(*arguments, **options)
        key = function.__module__, function.__qualname__, arguments, options
        return _entry(key, lambda: function(*arguments, **options))

    return call


def cached_for_files(paths: Sequence[Path], key: Callable[[], object], read: Callable[[], T]) -> T:
    """Cache what `read` makes of large files. `key` returns all else that it depends on."""

    def states() -> list[tuple[int, int]]:
        return [((found := path.stat()).st_size, found.st_mtime_ns) for path in paths]

    def read_unchanged() -> T:
        result = read()
        for path, old, new in zip(paths, before, states(), strict=True):
            if old != new:
                message = f"{path} changed while it was read"
                raise NncliError(message, help="try again once it is complete")
        return result

    try:
        before = states()
        total = sum(size for size, _ in before)
        digests = list(_file_digests(paths)) if total > LEAST_FILE_BYTES else None
    except OSError:  # `read` reports it
        digests = None
    return _entry((digests, key()), read_unchanged) if digests else read()


def _file_digests(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            sha = hashlib.sha256()
            while block := file.read(_READ_BYTES):
                sha.update(block)
                advance()
        yield sha.digest()


def _any_is_large(values: Sequence[Any]) -> bool:
    return any(
        _any_is_large(x) if type(x) is list else getattr(x, "is_large", False) for x in values[:16]
    )


@functools.cache
def _code_digest() -> bytes:
    """Hash the code that reads data, and the versions of the libraries that it calls."""
    from importlib import metadata  # it is slow to import

    sha = hashlib.sha256(repr([np.__version__, metadata.version("pyarrow")]).encode())
    root = Path(__file__).parents[2]
    for path in sorted(x for y in ("sources", "data", "recipe") for x in (root / y).rglob("*.py")):
        sha.update(path.read_bytes())
    return sha.digest()


class _KeyPickler(pickle.Pickler):
    """A `_KeyPickler` writes an object's `cache_key` in place of its content."""

    def persistent_id(self, each: Any) -> str | None:
        return each.cache_key() if hasattr(type(each), "cache_key") else None


def _entry(key: object, compute: Callable[[], T]) -> T:
    sha = hashlib.sha256(_code_digest())
    pickler = _KeyPickler(SimpleNamespace(write=sha.update), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # with a memo, equal keys could give other bytes
    pickler.dump(key)
    path = locations.cache("data") / sha.hexdigest()
    with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        if _is_private(path.parent):
            found: T = _load(file, path.name)
            with suppress(OSError):
                os.utime(path)
            return found
    result = compute()
    with suppress(OSError):
        result = _store(result, path)
    return result


def _is_private(folder: Path) -> bool:
    """Return whether only this user can have written the entries, as a pickle can run code."""
    found = folder.stat()
    return not hasattr(os, "geteuid") or (found.st_uid == os.geteuid() and not found.st_mode & 0o22)


def _load(file: IO[bytes], name: str) -> Any:
    content = np.asarray(map_file(file))
    size, stored_name = int.from_bytes(content[-8:]), content[-8 - len(name) : -8].tobytes()
    if (size, stored_name) != (len(content), name.encode()):
        raise ValueError("the entry is damaged")

    class EntryUnpickler(pickle.Unpickler):
        def persistent_load(self, place: Any) -> LargeArray:
            offset, shape, dtype = place
            return LargeArray(np.ndarray(shape, dtype, content, offset), f"{name} {offset}")

    file.seek(int.from_bytes(content[:8]))
    return EntryUnpickler(file).load()


def _store(result: T, path: Path) -> T:
    """Write an entry if there is room, and return the result with its arrays in that file."""
    arrays: list[tuple[int, LargeArray]] = []
    places: dict[int, Any] = {}
    end = _ALIGNMENT

    class EntryPickler(pickle.Pickler):
        def persistent_id(self, each: Any) -> Any:
            nonlocal end
            if not isinstance(each, LargeArray) or not each.is_stored:
                return None
            if id(each) not in places:
                arrays.append((end, each))
                places[id(each)] = end, each.shape, each.dtype
                end += -(-each.nbytes // _ALIGNMENT) * _ALIGNMENT
            return places[id(each)]

    EntryPickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(result)
    size = end + pickled.tell() + len(path.name) + 8
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not (_is_private(path.parent) and _make_room(path.parent, size)):
        return result
    descriptor, draft = tempfile.mkstemp(".draft", dir=path.parent)  # only this user may read it
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(end.to_bytes(8))
            for offset, array in arrays:
                file.seek(offset)
                file.writelines(map(raw_bytes, blocks(array)))
            file.seek(end)
            file.write(pickled.getvalue() + path.name.encode() + size.to_bytes(8))
            file.flush()
            os.fsync(descriptor)  # or a power cut could keep the name and lose the bytes
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    with path.open("rb") as stored:
        found: T = _load(stored, path.name)
    return found


def _make_room(folder: Path, size: int) -> bool:
    """Delete the entries that were used least recently, and return whether a new one fits."""
    entries = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            entries.append(((found := entry.stat()).st_mtime, found.st_size, Path(entry)))
    total = sum(own for _, own, _ in entries)
    if size > (limit := min(_limit(), (total + shutil.disk_usage(folder).free) / 2)):
        return False
    for _, own, path in sorted(entries):
        if total + size > limit:
            with suppress(OSError):  # on Windows, while a process has it open
                path.unlink(missing_ok=True)
                total -= own
    return total + size <= limit


def _limit() -> float:
    text = os.environ.get("NNCLI_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise NncliError(f"NNCLI_CACHE_GB is `{text}`", help="give a number of gigabytes, such as 10")
