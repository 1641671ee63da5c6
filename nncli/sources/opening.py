"""This module picks the reader for a data source, going by the names of its files.

Readers that need pyarrow or openpyxl are imported only when a file needs them, as that is slow.
"""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import RULES, DataOptions, Download, SourceOption
from nncli.sources.files import download, expand, fixed_folder, suffix
from nncli.sources.formats.arrays import ArraySource
from nncli.sources.formats.characters import CharacterSource
from nncli.sources.formats.folder import FolderSource, find_images, is_image_file
from nncli.sources.formats.partitions import parquet_files, partition_of
from nncli.sources.formats.passages import PassageSource
from nncli.sources.source import Source

DELIMITED = (".csv", ".tsv", ".data", ".dat", ".test")
WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (*DELIMITED, *WORKBOOKS, ".jsonl", ".ndjson", ".json", ".parquet")


def open_source(
    source: SourceOption, options: DataOptions, report: Report, needed: Sequence[str] = ()
) -> Source:
    """Open a file, glob, folder, download or mapping of columns to files.

    `needed` lists the columns that a trained model reads. They and the columns that `options`
    names help to find a table's header. A single one also names the array of a .npy or IDX file,
    or the images of a folder.
    """
    if needed:  # only a run's own sources are read by the rules of the version that trained it
        options = options.with_rules(RULES)
    only_column = needed[0] if len(needed) == 1 else None
    if isinstance(source, dict):
        files = {column: _one_file(file) for column, file in source.items()}
        return ArraySource("the mapping of columns to files", files, options)
    paths = _paths(source)
    if (root := paths[0]).is_dir():
        if not (images := list(find_images(root))) and (parts := parquet_files(root)):
            return _open_tables(root.name or str(root), root, parts, options, needed, report)
        return FolderSource(root, images, options.rules, only_column)
    root = fixed_folder(source if isinstance(source, Path) else paths[0])
    if images := list(filter(is_image_file, paths)):
        return FolderSource(root, images, options.rules, only_column)
    name = paths[0].name if len(paths) == 1 else file_name(source)
    if all(suffix(path) == ".txt" for path in paths) and options.separator is None:
        if columns := options.tokenized_columns:
            return PassageSource(name, paths, options.encoding, columns)
        return CharacterSource(name, paths, options.encoding)
    tables = TABLES if options.separator is None else (*TABLES, ".txt")
    is_bare = len(paths) == 1 and not suffix(name) and "idx" not in name.lower()
    if is_bare or all(suffix(path) in tables for path in paths):
        return _open_tables(name, root, paths, options, needed, report)
    path = next(path for path in paths if suffix(path) not in TABLES)
    if len(paths) == 1 and suffix(path) == ".npz":
        return ArraySource.of_archive(path, options)
    if len(paths) == 1 and (suffix(path) == ".npy" or "idx" in path.name.lower()):
        if only_column:
            return ArraySource(path.name, {only_column: path}, options)
        raise NncliError(
            f"{path.name} holds one array, with no column name",
            help=f"in a recipe, map each column to its file, as in `train: {{x: {path.name}}}`; "
            "on the command line, give an .npz that holds every column",
        )
    raise NncliError(
        f"cannot read {path.name} as a table",
        help=f"give a {', '.join(TABLES)}, .txt or .npz file, a glob that matches only tables, "
        "or a folder of images or of Parquet files",
    )


def has_scalar_cells(source: SourceOption) -> bool:
    """Return whether the source's name alone shows that none of its cells is an array."""
    if isinstance(source, dict):
        return False
    name = file_name(source)
    if suffix(name) in (*DELIMITED, *WORKBOOKS, ".txt") or is_image_file(Path(name)):
        return True
    with suppress(OSError):  # it is no folder, or reading it reports the error
        if isinstance(source, Path) and parquet_files(source):
            return False
    # Any other plain name is that of a folder of images.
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


def _open_tables(
    name: str,
    root: Path,
    paths: Sequence[Path],
    options: DataOptions,
    needed: Sequence[str],
    report: Report,
) -> Source:
    """Read each file in its own format, and join the tables by column name."""
    from nncli.sources.formats import delimited, header, tables

    finder = header.HeaderFinder(options, needed)

    def read(path: Path) -> tables.TableFile:
        if suffix(path) in (*DELIMITED, ".txt", ""):
            return delimited.read_delimited(path, options, finder, report)
        if suffix(path) in WORKBOOKS:
            from nncli.sources.formats.workbook import read_workbook

            return read_workbook(path, options, finder, report)
        if suffix(path) == ".parquet":
            return tables.read_parquet(path, partition_of(path, root, finder.wanted))
        if suffix(path) == ".json":
            return tables.read_json(path, options.encoding)
        return tables.read_json_lines(path, options.encoding)

    return tables.TableSource(name, list(map(read, paths)), options)
