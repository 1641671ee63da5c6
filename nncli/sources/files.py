"""This module finds or downloads data files, and reads their bytes.

Each failure becomes an `NncliError`.
"""

import codecs
import glob
import gzip
import logging
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from nncli import locations
from nncli.diagnostics import NncliError, suggest
from nncli.recipe.data_options import Download
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.progress import advance

SET_ENCODING = "set `data.encoding`: Windows programs write `cp1252` or `utf-16`"
MOST_BYTES_IN_MEMORY = 1 << 26
"""A file's text, or a source's cells, go into a temporary file beyond this size."""
PIECE_BYTES = 1 << 23
ROWS_FOLDER, ROWS_NAME = "rows", re.compile(r"(?:train|valid|test)-[0-9a-f]{16}\.parquet")
_GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE


def suffix(file: Path | str) -> str:
    """Return the extension that gives a file's format: `.csv` for `Sales.CSV.gz`."""
    return Path(str(file).lower().removesuffix(".gz")).suffix


def is_rows_file(path: Path) -> bool:
    """Tell whether a path is named as `rows_file.py` names a Python caller's data."""
    return path.parent.name == ROWS_FOLDER and bool(ROWS_NAME.fullmatch(path.name))


def expand(pattern: Path) -> list[Path]:
    """Return the path itself if it exists, or else the files that it matches as a glob, sorted."""
    with reading(pattern):
        if pattern.exists():
            return [pattern]
        folder = fixed_folder(pattern)
        rest = pattern.relative_to(folder)
        if not glob.has_magic(str(rest)):
            help = suggest(rest.parts[0], sorted(entry.name for entry in folder.iterdir()))
            if not help.endswith("?"):
                help = "check the path; in a recipe, it starts from the recipe's folder"
            raise NncliError(f"there is no file {pattern}", help=help)
        found = glob.glob(str(rest), root_dir=folder, recursive=True)  # noqa: PTH207 (skips dotfiles)
        if files := [folder / name for name in sorted(found) if (folder / name).is_file()]:
            return files
    raise NncliError(f"no file matches {pattern}", help="check the folder and the pattern")


def fixed_folder(pattern: Path) -> Path:
    """Return the deepest existing folder of a glob. Brackets in its path are not wildcards."""
    return next(parent for parent in pattern.parents if parent.is_dir())


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn the exceptions of a missing or damaged file, and a format's `errors`, into ours."""
    errors += (OSError, EOFError, MemoryError, zlib.error, zipfile.BadZipFile)
    try:
        yield
    except errors as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise NncliError(
            f"cannot read {path}: {cause or type(error).__name__}",
            help="check that the file is readable, complete, and in the format that its name says",
        ) from error


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if it is gzipped."""
    with reading(path):
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data


def decoded(path: Path, encoding: str) -> Iterator[str]:
    """Yield the text of a file, which may be gzipped, in pieces and without a byte order mark."""
    with reading(path), path.open("rb") as raw:
        size = path.stat().st_size
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
        data, codec = file.read(PIECE_BYTES), codecs.lookup(encoding).name
        if codec in ("utf-16", "utf-32") and not data.startswith(_BYTE_ORDER_MARKS):
            codec += "-le"  # only the incremental decoders insist on a mark
        decoder, line, is_first = codecs.getincrementaldecoder(codec)(), 1, True
        while data:
            following = file.read(PIECE_BYTES)
            try:
                text = decoder.decode(data, final=not following)
            except UnicodeError as error:
                line += getattr(error, "object", b"").count(b"\n", 0, getattr(error, "start", 0))
                message = f"row {line} of {path.name} is not {encoding} text"
                raise NncliError(message, help=SET_ENCODING) from error
            yield text.removeprefix("\ufeff") if is_first else text
            if data := following:
                line, is_first = line + text.count("\n"), False
                advance(raw.tell() / size if size else None)


def read_text(path: Path, encoding: str) -> Array:
    """Return the bytes of a text file in UTF-8."""
    return spooled(text.encode(errors="replace") for text in decoded(path, encoding))


def spooled(parts: Iterable[bytes]) -> Array:
    """Join bytes, in a temporary file if they are many."""
    spool = large.Spool(MOST_BYTES_IN_MEMORY)
    for part in chain(parts, [b""]):
        if part or not spool.rows:
            spool.append(np.frombuffer(part, np.uint8))
    return spool.array()


def pieces(text: Array, start: int = 0, *, at_returns: bool = True) -> Iterator[bytes]:
    """Yield the bytes of a text from `start` on, in pieces that end where a line does."""
    rest = b""
    for first in range(start, len(text), PIECE_BYTES):
        piece = rest + large.loaded(text, slice(first, first + PIECE_BYTES)).tobytes()
        end = len(piece)
        if first + PIECE_BYTES < len(text):
            advance(first / len(text))
            end = piece.rfind(b"\n") + 1 or (piece.rfind(b"\r", 0, -1) + 1 if at_returns else 0)
        if end:
            yield piece[:end]
        rest = piece[end:]


def no_rows(name: str) -> NncliError:
    return NncliError(f"{name} has no rows", help="check that this is the right file")


def download(file: Download) -> Path:
    """Return the path of the cached copy. Fetch it if it is missing, and check its hash."""
    import pooch

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        folder = locations.cache("downloads") / file.sha256
        return Path(pooch.retrieve(file.url, f"sha256:{file.sha256}", file.file_name, folder))
    except OSError as error:  # the errors of `requests` too
        raise NncliError(
            f"cannot download {file.url}: {error}",
            file.span("url"),
            help="check the address and the connection, or name a local copy of the file",
        ) from error
    except ValueError as error:
        raise NncliError(
            f"cannot use {file.url}: {error}",
            file.span("sha256"),
            help="if you trust the file as it is now, update `sha256`",
        ) from error
    finally:
        logger.setLevel(level)
