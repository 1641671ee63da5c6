"""Finding files and reading their bytes."""

from __future__ import annotations

import codecs
import glob
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nncli.diagnostics import NncliError, suggest

GZIP_MAGIC = b"\x1f\x8b"
_PIECE_BYTES = 1 << 20


def suffix(file: Path | str) -> str:
    """The ending that gives the format: `.csv` for `Sales.CSV.gz`."""
    return Path(str(file).lower().removesuffix(".gz")).suffix


def expand(pattern: Path) -> list[Path]:
    """The file itself, or those that it matches as a glob, in order of name."""
    with reading(pattern):
        if pattern.exists():
            return [pattern]
        folder = fixed_folder(pattern)
        rest = pattern.relative_to(folder)
        if not glob.has_magic(str(rest)):
            remedy = suggest(rest.parts[0], sorted(entry.name for entry in folder.iterdir()))
            if not remedy.endswith("?"):
                remedy = "check the path; in a recipe, it starts from the recipe's folder"
            raise NncliError(f"there is no file {pattern}", help=remedy)
        found = glob.glob(str(rest), root_dir=folder, recursive=True)  # noqa: PTH207 (skips dotfiles)
        if files := [folder / name for name in sorted(found) if (folder / name).is_file()]:
            return files
    raise NncliError(f"no file matches {pattern}", help="check the folder and the pattern")


def fixed_folder(pattern: Path) -> Path:
    """Where a glob starts. Brackets in the name of a real folder are not part of the pattern."""
    return next(parent for parent in pattern.parents if parent.is_dir())


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn what a missing or damaged file raises, and the `faults` of a format, into an error."""
    faults += (OSError, EOFError, MemoryError, zlib.error, zipfile.BadZipFile)
    try:
        yield
    except faults as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise NncliError(
            f"cannot read {path}: {cause or type(error).__name__}",
            help="check that the file is readable, whole, and in the format that its name says",
        ) from error


def read_bytes(path: Path) -> bytes:
    with reading(path):
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data


def read_utf8(path: Path, encoding: str) -> bytes:
    """A text file as UTF-8, without a byte order mark."""
    data = read_bytes(path)
    remedy = "set `data.encoding`: Windows programs write `cp1252` or `utf-16`"
    if encoding != "utf-8" or not (data.isascii() or _is_utf8(data)):
        try:
            data = data.decode(encoding).encode()
        except UnicodeError as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            message = f"row {line} of {path.name} is not {encoding} text"
            raise NncliError(message, help=remedy) from error
    if 8 * data.count(0, 0, 1000) > min(len(data), 1000):  # as UTF-16 has, unlike a stray one
        raise NncliError(f"{path.name} is not {encoding} text", help=remedy)
    return data.removeprefix(codecs.BOM_UTF8)


def _is_utf8(data: bytes) -> bool:
    """A piece at a time, as the whole text could take four times the room."""
    pieces = (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
    with suppress(UnicodeError):
        return all(codecs.iterdecode(pieces, "utf-8"))
    return False


def no_rows(name: str) -> NncliError:
    return NncliError(f"{name} has no rows", help="check that this is the right file")
