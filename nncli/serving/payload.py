"""This module reads a body in MLflow's protocol as records, one for each row, and `params`."""

from collections.abc import Mapping, Sequence
from typing import Any

from nncli.diagnostics import NncliError, suggest
from nncli.wording import counted, quoted

FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")

Record = Mapping[str, Any]


def read_records(body: Any, names: Sequence[str], most: int) -> list[Record]:
    """Return the rows of a body. Cells without names are in the order of the model's `names`."""
    if not isinstance(body, dict) or len(forms := body.keys() & FORMS) != 1:
        advice = 'as in {"dataframe_records": [{"COLUMN": VALUE}]}'
        raise NncliError(f"the body must be an object with one of {quoted(FORMS)}", help=advice)
    _check_keys(body, (*FORMS, "params"), "the body")
    (form,) = forms
    rows = body[form]
    if form == "dataframe_split":
        names, rows = _split(rows, names)
    elif form == "inputs" and isinstance(rows, dict):
        names, rows = list(rows), _transposed(rows, most)
    if not isinstance(rows, list) or not rows:
        raise NncliError(f"`{form}` must hold a list of one or more rows")
    check_row_count(len(rows), most)
    is_positional = form == "dataframe_split" or isinstance(body[form], dict)

    def record(number: int, row: Any) -> Record:
        if not is_positional and isinstance(row, dict):
            return row
        if form == "dataframe_records":
            raise NncliError(f"row {number} of the request is not an object of columns and values")
        if not is_positional and len(names) == 1:
            return {names[0]: row}
        if not isinstance(row, list | tuple) or len(row) != len(names):
            message = f"row {number} of the request is not a list of {counted(len(names), 'value')}"
            raise NncliError(message, help="give a value, or null, for each column")
        return dict(zip(names, row, strict=True))

    return [record(number, row) for number, row in enumerate(rows)]


def check_row_count(count: int, most: int) -> None:
    if count > most:
        message = f"the request has {count:,} rows, and the limit is {most:,}"
        raise NncliError(message, help="send them in several requests")


def _check_keys(given: Mapping[str, Any], known: Sequence[str], what: str) -> None:
    for key in given:
        if key not in known:
            raise NncliError(f"{what} cannot have `{key[:60]}`", help=suggest(key[:60], known))


def _split(frame: Any, names: Sequence[str]) -> tuple[Sequence[str], Any]:
    """Return the names and the rows of what pandas writes with `orient="split"`."""
    if not isinstance(frame, dict) or "data" not in frame:
        raise NncliError("`dataframe_split` must be an object with `columns` and `data`")
    _check_keys(frame, ("columns", "data", "index"), "`dataframe_split`")
    given = frame.get("columns", list(names))
    if not isinstance(given, list) or not all(type(name) in (str, int) for name in given):
        raise NncliError("`columns` must be a list of names")
    seen: dict[str, None] = {}
    for name in map(str, given):
        if name in seen:
            raise NncliError(f"`columns` has `{name[:60]}` twice", help="rename one of them")
        seen[name] = None
    return list(seen), frame["data"]


def _transposed(columns: Mapping[str, Any], most: int) -> list[Any]:
    """Return the rows of a list for each column. With any other values, there is one row."""
    if not all(isinstance(cells, list) for cells in columns.values()):
        return [list(columns.values())]
    lengths = {name: len(cells) for name, cells in columns.items()}
    if len(set(lengths.values())) > 1:
        short, *_, long = sorted(lengths, key=lengths.__getitem__)
        raise NncliError(
            f"column `{short[:60]}` has {counted(lengths[short], 'row')}, "
            f"but `{long[:60]}` has {lengths[long]:,}"
        )
    check_row_count(max(lengths.values(), default=0), most)
    return list(zip(*columns.values(), strict=True))
