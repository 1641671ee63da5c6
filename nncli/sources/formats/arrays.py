"""This module reads arrays: an .npz archive, or .npy or IDX files for each column."""

from __future__ import annotations

import math
import struct
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from tokenize import TokenError

import numpy as np

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources import files as source_files
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import ArrayColumn, Column, FileRows, RowOrigin, TextFormat
from nncli.sources.files import no_rows, read_bytes, reading, suffix
from nncli.sources.progress import activity
from nncli.sources.source import Source

_NPY_MAGIC = b"\x93NUMPY"
_FORMAT_ERRORS = (ValueError, SyntaxError, TokenError, KeyError, RuntimeError, struct.error)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


class ArraySource(Source):
    """An `ArraySource` has an array for each column, whose first axis counts the rows."""

    def __init__(
        self, name: str, files: Mapping[str, Sequence[Path]], options: DataOptions
    ) -> None:
        super().__init__(name, list(files), options.markers)
        self._files = {column.strip(): (column, paths) for column, paths in files.items()}
        self._date_format = options.date_format
        self._first: Column | None = None
        self._archives: dict[Path, zipfile.ZipFile] = {}
        """These stay open, since opening one reads the entries of all its arrays."""

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_archives": {}}

    @classmethod
    def of_archive(cls, path: Path, options: DataOptions) -> ArraySource:
        """Open an .npz file, with a column for each of its arrays."""
        with reading(path, *_FORMAT_ERRORS), zipfile.ZipFile(path) as archive:
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise no_rows(path.name)
        return cls(path.name, {name: [path] for name in names}, options)

    @cached_property
    def origin(self) -> RowOrigin:  # type: ignore[override]
        """Return the rows of the first column read, as an .npz's arrays may differ in length."""
        return (self._first or self.column(self.names[0])).origin

    def _read(self, name: str) -> Column:
        key, (path, *others) = self._files[name]
        if others:
            with activity(f"joining the files of `{name}`"):
                join = partial(self._joined, paths := [path, *others], key)
                array, counts = large.cached_for_files(paths, lambda: "arrays", join)
        else:
            counts = [len(array := self._read_rows(path, key))]
        pairs = zip([path, *others], counts, strict=True)
        origin = RowOrigin([FileRows(x.name, count, folder=x.parent) for x, count in pairs])
        column = self._to_column(name, path, origin, array)
        self._first = self._first or column
        if len(array) != len(self):
            raise NncliError(
                f"column `{name}` of {path.name} has {len(array):,} rows, "
                f"but `{self._first.name}` has {len(self):,}",
                help="the first axis of every array counts the same rows",
            )
        return column

    def _read_rows(self, path: Path, key: str) -> Array:
        if not (array := self._read_array(path, key)).ndim or not len(array):
            raise no_rows(f"array `{key.strip()}` of {path.name}")
        return array

    def _joined(self, paths: Sequence[Path], key: str) -> tuple[Array, list[int]]:
        """Join the rows of several files, in a type that holds them all. Count each file's."""
        found = [(x.shape, x.dtype) for x in (self._read_rows(path, key) for path in paths)]
        (_, *wanted), kind = found[0][0], found[0][1].kind
        for path, ((_, *shape), dtype) in zip(paths, found, strict=True):
            if shape != wanted or (dtype.kind != kind and not {dtype.kind, kind} <= set("biuf")):
                raise NncliError(
                    f"the rows of {path.name} are {dtype} {shape}, "
                    f"but those of {paths[0].name} are {found[0][1]} {wanted}",
                    help="the files of one column hold rows of one shape and kind",
                )
        common = np.result_type(*{dtype for _, dtype in found})
        arrays = (large.on_disk(self._read_rows(path, key)) for path in paths)
        spool = large.Spool(source_files.MOST_BYTES_IN_MEMORY // max(1, common.itemsize))
        for block in chain.from_iterable(map(large.blocks, arrays)):
            spool.append(block.astype(common))
        return spool.array(), [shape[0] for shape, _ in found]

    def _to_column(self, name: str, path: Path, origin: RowOrigin, array: Array) -> Column:
        """Wrap numbers as they are, and strings or dates as text."""
        if array.dtype.kind in "biuf":
            return ArrayColumn(name, origin, array)
        if array.dtype.kind not in "SUM":
            raise NncliError(
                f"column `{name}` of {path.name} has the type {array.dtype}",
                help="save it as real numbers, booleans, text or dates",
            )
        from nncli.sources.arrow import from_texts
        from nncli.sources.blocks import CellBlocks
        from nncli.sources.columns.text_column import TextColumn

        if (array := np.asarray(array)).dtype.kind == "M":
            array = array.astype(np.promote_types(array.dtype, "datetime64[D]"))
        with reading(path, ValueError):
            texts = np.strings.decode(array) if array.dtype.kind == "S" else array.astype(str)
        cells = CellBlocks.of(from_texts(texts.ravel().tolist()))
        format = TextFormat(date_format=self._date_format)
        return TextColumn(name, origin, array.shape[1:], cells, format)

    def _read_array(self, path: Path, key: str) -> Array:
        """Read a .npy or IDX file, or the array `key` of an .npz archive."""
        with reading(path, *_FORMAT_ERRORS):
            try:
                if suffix(path) != ".npz":
                    return _read_file(path)
                if path not in self._archives:
                    self._archives[path] = zipfile.ZipFile(path)
                with self._archives[path].open(f"{key}.npy") as file:
                    return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
            except ValueError as error:
                if "object" not in str(error).lower():
                    raise
                what = f"array `{key}` of {path.name}" if suffix(path) == ".npz" else path.name
                raise NncliError(
                    f"{what} holds Python objects, and loading those could run code",
                    help="save it again after `array.astype(str)` or `array.astype(float)`",
                ) from error


def _read_file(path: Path) -> Array:
    """Read a .npy or IDX file. It is memory-mapped unless it is compressed."""
    is_gzip = path.suffix.lower() == ".gz"
    data = np.frombuffer(read_bytes(path), np.uint8) if is_gzip else np.memmap(path, mode="r")
    if bytes(data[: len(_NPY_MAGIC)]) != _NPY_MAGIC:
        return _parse_idx(data, path)
    array: Array = np.load(BytesIO(data.data)) if is_gzip else np.load(path, mmap_mode="r")
    return array


def _parse_idx(data: Array, path: Path) -> Array:
    """View the bytes of an IDX file, the format of MNIST, as its array."""
    zero, code, rank = struct.unpack(">HBB", bytes(data[:4]))
    if zero or code not in _IDX_TYPES:
        raise NncliError(
            f"{path.name} is neither a .npy nor an IDX file",
            help="name a table or an .npz directly, as in `train: FILE`",
        )
    start = 4 + 4 * rank
    shape = struct.unpack(f">{rank}I", bytes(data[4:start]))
    dtype = np.dtype(_IDX_TYPES[code])
    if len(data) - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"its length does not fit the shape {list(shape)} in its header")
    return data[start:].view(dtype).reshape(shape)
