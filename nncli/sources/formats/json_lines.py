"""This module reads JSON Lines, and a JSON list of objects, a block of lines at a time."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from nncli.diagnostics import NncliError
from nncli.sources import large
from nncli.sources.blocks import BlockStore
from nncli.sources.chunks import Array
from nncli.sources.files import SET_ENCODING, no_rows, pieces, read_text, reading, spooled
from nncli.sources.formats.tables import TableFile, json_text, typed_table

_Place = tuple[str | None, ...]
"""The keys that lead to a value in a record, with None for an element of a list."""
_Shapes = defaultdict[_Place, set[type]]
"""Whether each place holds objects, lists or single values."""


def read_json(path: Path, encoding: str, store: BlockStore) -> TableFile:
    """Read a file that holds a list of objects, or else one on each line."""
    text = read_text(path, encoding)
    if not next(filter(None, map(bytes.lstrip, pieces(text))), b"").startswith(b"["):
        return _from_json_lines(text, path, store)
    with reading(path, ValueError, RecursionError):
        records = json.loads(b"".join(pieces(text)))
    text = spooled(["\n".join(map(json.dumps, records)).encode()])
    return replace(_from_json_lines(text, path, store), lines=None)


def read_json_lines(path: Path, encoding: str, store: BlockStore) -> TableFile:
    return _from_json_lines(read_text(path, encoding), path, store)


def _from_json_lines(text: Array, path: Path, store: BlockStore) -> TableFile:
    """Read one object from each line. If that fails, read the values as text."""
    if not len(lines := large.collected(_filled_lines(text))):
        raise no_rows(path.name)
    with reading(path, pa.ArrowException, RecursionError):
        with suppress(pa.ArrowException):
            if len(table := _stored(text, store)) == len(lines):
                return TableFile(path, table, lines)
        table = _stored(spooled(_with_values_as_text(text, path)), store)
        return TableFile(path, table, lines, has_typed_numbers=True)


def _filled_lines(text: Array) -> Iterator[Array]:
    """Yield the numbers of the lines that are not empty."""
    first = 1
    yield np.arange(0)
    for piece in pieces(text, at_returns=False):
        is_empty = np.fromiter(map(bytes.isspace, BytesIO(piece)), bool)
        yield first + np.flatnonzero(~is_empty)
        first += len(is_empty)


def _stored(text: Array, store: BlockStore) -> Any:
    """Parse and store the blocks. If their types differ, do so again in types that hold all."""
    schemas = []

    def tables(schema: Any) -> Iterator[Any]:
        for piece in pieces(text, at_returns=False):
            if not piece.isspace():
                schemas.append((table := _parse_json(piece, schema)).schema)
                if schemas.count(table.schema) == len(schemas) or schema:
                    yield table

    table = typed_table(tables(None), store)
    if schemas.count(schemas[0]) == len(schemas):
        return table
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowTypeError:  # in some blocks, all of a nested text may look like dates
        as_text = [pa.schema(_without_timestamps(pa.struct(x))) for x in schemas]
        common = pa.unify_schemas(as_text, promote_options="permissive")
    return typed_table(tables(common), store)


def _without_timestamps(dtype: Any) -> Any:
    if pa.types.is_struct(dtype):
        return pa.struct([field.with_type(_without_timestamps(field.type)) for field in dtype])
    if pa.types.is_list(dtype):
        return pa.list_(_without_timestamps(dtype.value_type))
    return pa.string() if pa.types.is_timestamp(dtype) else dtype


def _parse_json(data: bytes, schema: Any) -> Any:
    """Parse to an Arrow table. Dates stay text, as a timestamp would lose their spelling."""
    whole = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
    types = pyarrow.json.ParseOptions(explicit_schema=schema)
    table = pyarrow.json.read_json(pa.BufferReader(data), whole, types)
    fields = [
        field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
        for field in table.schema
    ]
    return table if pa.schema(fields) == table.schema else _parse_json(data, pa.schema(fields))


def _with_values_as_text(text: Array, path: Path) -> Iterator[bytes]:
    """Rewrite numbers and booleans as strings, or name the line that is not a JSON object.

    This slow path is for what pyarrow refuses: mixed types, NaN and huge integers. Where a key
    mixes lists, objects and single values, the first two become JSON text.
    """
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    shapes: _Shapes = defaultdict(set)
    lines = chain.from_iterable(map(BytesIO, pieces(text, at_returns=False)))
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = decoder.decode(line.decode())
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting '{'", "", 0)
        except json.JSONDecodeError as error:
            help = 'JSON Lines has one whole object on each line, as in {"x": 1, "y": "a"}'
            raise NncliError(
                f"row {number} of {path.name} is not a JSON object: "
                f"{error.msg.lower()} at character {error.pos + 1}",
                help=SET_ENCODING if b"\0" in line else help,
            ) from error
        _note_shapes(record, (), shapes)
    for piece in pieces(text, at_returns=False):
        records = (line for line in BytesIO(piece) if not line.isspace())
        texts = (_as_text(decoder.decode(x.decode()), json.loads(x), (), shapes) for x in records)
        yield "".join(f"{json.dumps(each)}\n" for each in texts).encode()


def _note_shapes(value: Any, place: _Place, shapes: _Shapes) -> None:
    if value is not None:
        shapes[place].add(type(value) if isinstance(value, dict | list) else str)
    if isinstance(value, dict):
        for key, each in value.items():
            _note_shapes(each, (*place, key), shapes)
    elif isinstance(value, list):
        for each in value:
            _note_shapes(each, (*place, None), shapes)


def _as_text(value: Any, typed: Any, place: _Place, shapes: _Shapes) -> Any:
    """Give `value` the one Arrow type of its place. `typed` is `value` with its numbers parsed."""
    if not isinstance(value, dict | list):
        return str(value).lower() if isinstance(value, bool) else value
    if len(shapes[place]) > 1 or dict in shapes[inner := (*place, None)]:
        return json_text(typed) if value else None
    if isinstance(value, list):
        return [_as_text(*pair, inner, shapes) for pair in zip(value, typed, strict=True)]
    return {key: _as_text(x, typed[key], (*place, key), shapes) for key, x in value.items()}
