"""This module lists a folder of Parquet files, and reads Hive's `key=value` folders as columns."""

from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from nncli.sources.source import normalized_name

_NULL = "__HIVE_DEFAULT_PARTITION__"


def parquet_files(folder: Path) -> list[Path]:
    """Return the Parquet files of a folder and its partitions, without Spark's own files."""
    found = []
    for entry in sorted(folder.iterdir()):
        if "=" in entry.name and not entry.name.startswith(".") and entry.is_dir():
            found += parquet_files(entry)
        elif entry.suffix.lower() == ".parquet" and not entry.name.startswith((".", "_")):
            found += parquet_files(entry) if entry.is_dir() else [entry]
    return found


def partition_of(path: Path, root: Path, wanted: Collection[str]) -> dict[str, str]:
    """Return the columns that a file's folders give: all under `root`, and `wanted` ones above."""
    columns = {}
    for folder in reversed(path.absolute().parents):
        key, has_value, value = map(unquote, folder.name.partition("="))
        if has_value and (root.absolute() in folder.parents or normalized_name(key) in wanted):
            columns[key] = "" if value == _NULL else value
    return columns
