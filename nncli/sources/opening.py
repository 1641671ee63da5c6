"""This module picks the reader for a data source, going by the names of its files.

Readers that need pyarrow or openpyxl are imported only when a file needs them, as that is slow.
"""

import glob
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import READING_KEYS, RULES, DataOptions, Download, SourceOption
from nncli.sources import large
from nncli.sources.files import download, expand, fixed_folder, is_rows_file, suffix
from nncli.sources.formats.arrays import ArraySource
from nncli.sources.formats.characters import CharacterSource
from nncli.sources.formats.folder import FolderSource, find_images, is_image_file
from nncli.sources.formats.paired import PairedSource, column_folders
from nncli.sources.formats.partitions import parquet_files, partition_of
from nncli.sources.formats.passages import PassageSource
from nncli.sources.progress import activity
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
        files = {column: _paths(file) for column, file in source.items()}
        if any(own[0].is_dir() or any(map(is_image_file, own)) for own in files.values()):
            places = {k: x if isinstance(x, Path) else files[k][0] for k, x in source.items()}
            return PairedSource(places)
        return ArraySource("the mapping of columns to files", files, options)
    paths = _paths(source)
    if (root := paths[0]).is_dir():
        if options.has_masks and (
            places := column_folders(root, needed or options.named_columns())
        ):
            return PairedSource(places)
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
    if all(suffix(each) == ".npy" or "idx" in each.name.lower() for each in paths):
        if only_column:
            return ArraySource(name, {only_column: paths}, options)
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


def _open_tables(
    name: str,
    root: Path,
    paths: Sequence[Path],
    options: DataOptions,
    needed: Sequence[str],
    report: Report,
) -> Source:
    """Read each file in its own format, and join the tables by column name."""
    from nncli.sources.blocks import BlockStore
    from nncli.sources.formats import delimited, header, json_lines, tables

    finder, store, warnings = header.HeaderFinder(options, needed), BlockStore(), Report()
    partitions = [partition_of(path, root, finder.wanted) for path in paths]

    def read(path: Path, partition: dict[str, str]) -> tables.TableFile:
        if suffix(path) in (*DELIMITED, ".txt", ""):
            return delimited.read_delimited(path, options, finder, warnings, store)
        if suffix(path) in WORKBOOKS:
            from nncli.sources.formats.workbook import read_workbook

            return read_workbook(path, options, finder, warnings, store)
        if suffix(path) == ".parquet":
            return tables.read_parquet(path, partition, store)
        if suffix(path) == ".json":
            return json_lines.read_json(path, options.encoding, store)
        return json_lines.read_json_lines(path, options.encoding, store)

    def read_all() -> tuple[list[tables.TableFile], Report]:
        return [read(*each).compact() for each in zip(paths, partitions, strict=True)], warnings

    def layout(path: Path) -> object:
        if suffix(path) in (*DELIMITED, ".txt", ""):
            return delimited.layout_key(path, options, finder)
        return finder.key if suffix(path) in WORKBOOKS else None

    def key() -> object:
        settings = [getattr(options, x) for x in (*READING_KEYS, "rules") if x != "missing"]
        return [(path.name, layout(path)) for path in paths], partitions, settings

    try:
        with activity(f"reading {name}"):
            files, warnings = large.cached_for_files(paths, key, read_all)
    finally:
        for warning in warnings.diagnostics:
            report.add(warning)
    files = [replace(file, path=path) for file, path in zip(files, paths, strict=True)]
    if len(paths) == 1 and is_rows_file(paths[0]):
        from nncli.sources.rows_file import rows_source

        return rows_source(files[0], options)
    return tables.TableSource(name, files, options)
