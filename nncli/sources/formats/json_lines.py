"""This module reads JSON Lines files, which hold one object on each line."""

import json
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from nncli.diagnostics import NncliError
from nncli.sources.files import SET_ENCODING, no_rows, read_utf8, reading
from nncli.sources.formats.tables import TableFile, unnested

_BLOCK_BYTES = 1 << 26  # no row may be longer


def read_json_lines(path: Path, encoding: str) -> TableFile:
    """Read one file with pyarrow. If that fails, read its values as text."""
    data = read_utf8(path, encoding)
    lines = np.array([number for number, line in enumerate(BytesIO(data), 1) if not line.isspace()])
    if not len(lines):
        raise no_rows(path.name)
    with reading(path, pa.ArrowException, RecursionError):
        with suppress(pa.ArrowException):
            if len(table := _parse(data)) == len(lines):
                return TableFile(path, unnested(table), lines)
        table = _parse(_with_values_as_text(data, path))
        return TableFile(path, unnested(table), lines, has_typed_numbers=True)


def _parse(data: bytes) -> Any:
    """Parse to an Arrow table. Dates stay text, as a timestamp would lose their spelling."""

    def read(schema: Any) -> Any:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    table = read(None)
    fields = [
        field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
        for field in table.schema
    ]
    return table if pa.schema(fields) == table.schema else read(pa.schema(fields))


def _with_values_as_text(data: bytes, path: Path) -> bytes:
    """Rewrite numbers and booleans as strings, or name the line that is not a JSON object.

    This slow path is for what pyarrow refuses: mixed types, NaN and huge integers.
    """
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    records = []
    for number, line in enumerate(BytesIO(data), 1):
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
        texts = {key: str(v).lower() if isinstance(v, bool) else v for key, v in record.items()}
        records.append(json.dumps(texts))
    return "\n".join(records).encode()
