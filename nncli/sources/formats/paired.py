"""This module pairs the images of several folders or globs by their names, as a source."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from nncli.diagnostics import NncliError
from nncli.sources.columns.column import Column, FileRows, RowOrigin
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.files import expand, fixed_folder, reading
from nncli.sources.formats.folder import find_images, is_image_file, text_column
from nncli.sources.source import Source, normalized_name

_Key = tuple[str, ...]
"""An image's folders and its name, without what tells its column."""


class PairedSource(Source):
    """A `PairedSource` has a row for each name, and a blank where a column has no such image."""

    def __init__(self, places: Mapping[str, Path]) -> None:
        """`places` gives each column its folder or glob. The column `file` names the rows."""
        found = {column.strip(): _images(place) for column, place in places.items()}
        for column, (root, own) in found.items():  # `*.png` also matches `*_mask.png`
            narrower = (others for _, others in found.values() if others < own)
            found[column] = root, own.difference(*narrower)
        self._files = max(
            ({x: _by_name(*own, trims) for x, own in found.items()} for trims in (False, True)),
            key=_paired_count,
        )
        name = " and ".join(map(str, places.values()))
        if not _paired_count(self._files):
            examples = " and ".join(min(own).name for _, own in found.values())
            raise NncliError(
                f"no image has its partner in {name}: the first are {examples}",
                help="name partners alike, or list their paths in a table",
            )
        self._keys = sorted(set[_Key]().union(*self._files.values()))
        shown = {
            key: path.relative_to(found[column][0]).as_posix()
            for column, own in reversed(self._files.items())
            for key, path in own.items()
        }
        self._row_names = [shown[key] for key in self._keys]
        super().__init__(name, list(dict.fromkeys([*found, "file"])))
        self.origin = RowOrigin([FileRows(name, len(self._keys), row_names=self._row_names)])

    def _read(self, name: str) -> Column:
        if (files := self._files.get(name)) is None:
            return text_column(name, self.origin, self._row_names)
        return ImageColumn(name, self.origin, [str(files.get(key, "")) for key in self._keys])


def column_folders(root: Path, columns: Sequence[str]) -> dict[str, Path]:
    """Return the folder in `root` that is named after each column, or none if one has none."""
    with reading(root):
        folders = {normalized_name(x.name): x for x in root.iterdir() if x.is_dir()}
    names = {column: normalized_name(column) for column in columns}
    found = {
        x: own for x, key in names.items() if (own := folders.get(key, folders.get(f"{key}s")))
    }
    return found if len(found) == len(names) else {}


def _images(place: Path) -> tuple[Path, set[Path]]:
    """Return the images of a folder or glob, and the folder from which their names start."""
    if place.is_dir():
        root, images = place, set(find_images(place))
    else:
        root, images = fixed_folder(place), set(filter(is_image_file, expand(place)))
    if not images:
        advice = "give every column a folder or a glob of images, or list their paths in a table"
        raise NncliError(f"{place} holds no images", help=advice)
    return root, images


def _by_name(root: Path, images: set[Path], trims: bool) -> dict[_Key, Path]:
    """Index images by name. `trims` drops a start and an end that all share, but no digits."""
    stems = [path.stem for path in images] if trims else []
    start = _shared_start(stems)
    end = _shared_start([stem[len(start) :][::-1] for stem in stems])[::-1]
    found: dict[_Key, Path] = {}
    for path in sorted(images):
        key = *path.relative_to(root).parts[:-1], path.stem.removeprefix(start).removesuffix(end)
        if found.setdefault(key, path) != path:
            message = f"{found[key]} and {path} have the same name, so they cannot be paired"
            raise NncliError(message, help=f"remove one, or give a glob such as `*{path.suffix}`")
    return found


def _shared_start(texts: Sequence[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in shared).rstrip("0123456789")


def _paired_count(files: Mapping[str, Mapping[_Key, Path]]) -> int:
    return len(set.intersection(*map(set, files.values())))
