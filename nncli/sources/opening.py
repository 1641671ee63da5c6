"""Opening a source. A reader is imported only when a file needs it, to keep start-up short."""

from __future__ import annotations

import glob
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import RULES, DataOptions, Download, SourceOption
from nncli.sources.download import download
from nncli.sources.files import expand, fixed_folder, no_rows, suffix
from nncli.sources.formats.arrays import ArraySource
from nncli.sources.formats.characters import CharacterSource
from nncli.sources.formats.folder import FolderSource, find_images, is_image_file
from nncli.sources.source import Source, normalized_name

if TYPE_CHECKING:
    from nncli.sources.formats.tables import TableFile

DELIMITED = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (*DELIMITED, *WORKBOOKS, ".jsonl", ".ndjson", ".parquet")


def open_source(
    source: SourceOption, options: DataOptions, report: Report, needed: Sequence[str] = ()
) -> Source:
    """The columns that are `needed`, and those that `options` names, help to find a header.

    If only one is, it names the array of a lone .npy or IDX file, or the pictures of a folder.
    """
    if needed:  # only a run's own sources keep the rows that its rules gave them
        options = options.with_rules(RULES)
    lone_column = needed[0] if len(needed) == 1 else None
    if isinstance(source, dict):
        files = {column: _one_file(file) for column, file in source.items()}
        return ArraySource("the mapping of columns to files", files, options.date_format)
    paths = _paths(source)
    if paths[0].is_dir():
        return FolderSource(paths[0], find_images(paths[0]), options.rules, lone_column)
    if pictures := list(filter(is_image_file, paths)):
        root = fixed_folder(source if isinstance(source, Path) else paths[0])
        return FolderSource(root, pictures, options.rules, lone_column)
    name = paths[0].name if len(paths) == 1 else file_name(source)
    if all(suffix(path) == ".txt" for path in paths) and options.separator is None:
        return CharacterSource(name, paths, options.encoding)
    tables = TABLES if options.separator is None else (*TABLES, ".txt")
    if all(suffix(path) in tables for path in paths):
        from nncli.sources.formats.tables import TableSource

        wanted = set(map(normalized_name, [*needed, *options.named_columns()]))
        sheets = [_read_table(path, options, wanted, report) for path in paths]
        table = TableSource(name, sheets, options.date_format, options.decimal)
        if not len(table):
            raise no_rows(name)
        return table
    path = next(path for path in paths if suffix(path) not in TABLES)
    if len(paths) == 1 and suffix(path) == ".npz":
        return ArraySource.of_archive(path, options.date_format)
    is_array = suffix(path) == ".npy" or "idx" in path.name.lower()
    if len(paths) == 1 and is_array and lone_column:
        return ArraySource(path.name, {lone_column: path}, options.date_format)
    if len(paths) == 1 and is_array:
        raise NncliError(
            f"{path.name} holds one array, with no column name",
            help=f"in a recipe, map each column to its file, as in `train: {{x: {path.name}}}`; "
            "on the command line, give an .npz that holds every column",
        )
    raise NncliError(
        f"cannot read {path.name} as a table",
        help=f"give a {', '.join(TABLES)}, .txt or .npz file, a glob that matches only tables, "
        "or a folder of pictures",
    )


def has_scalar_cells(source: SourceOption) -> bool:
    """Whether its name shows that a source holds no arrays. Any other name must be a folder's."""
    if isinstance(source, dict):
        return False
    name = file_name(source)
    if suffix(name) in (*DELIMITED, *WORKBOOKS, ".txt") or is_image_file(Path(name)):
        return True
    return suffix(name) not in (*TABLES, ".npz", ".npy") and not glob.has_magic(name)


def file_name(file: Path | Download) -> str:
    return file.file_name if isinstance(file, Download) else file.name


def _paths(file: Path | Download) -> list[Path]:
    return [download(file)] if isinstance(file, Download) else expand(file)


def _one_file(file: Path | Download) -> Path:
    first, *others = _paths(file)
    if others:
        raise NncliError(f"{file} matches several files", help="give one file for each column")
    return first


def _read_table(
    path: Path, options: DataOptions, wanted: Collection[str], report: Report
) -> TableFile:
    if suffix(path) in (*DELIMITED, ".txt"):
        from nncli.sources.formats.delimited import read_delimited

        return read_delimited(path, options, wanted, report)
    if suffix(path) in WORKBOOKS:
        from nncli.sources.formats.workbook import read_workbook

        return read_workbook(path, options, wanted, report)
    if suffix(path) == ".parquet":
        from nncli.sources.formats.tables import read_parquet

        return read_parquet(path)
    from nncli.sources.formats.json_lines import read_json_lines

    return read_json_lines(path, options.encoding)
