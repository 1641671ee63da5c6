"""This module lists image files as a source: a folder of them, a glob, or a single file."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nncli.diagnostics import NncliError
from nncli.sources.columns.column import Column, FileRows, RowOrigin, TextFormat
from nncli.sources.columns.image_column import SUFFIXES, ImageColumn
from nncli.sources.files import reading
from nncli.sources.source import Source, normalized_name

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class FolderSource(Source):
    """A `FolderSource` has a row for each image, in the columns `image`, `file` and `label`.

    An image's label is the first folder on its path from `root`.
    """

    def __init__(
        self, root: Path, images: Iterable[Path], rules: int, alias: str | None = None
    ) -> None:
        """List `images`, which lie under `root`.

        `rules` is the run's version of the data rules. From version 2, classes that are all named
        like splits are an error. `alias` is another name for the column `image`: the one that a
        trained model reads.
        """
        paths = sorted(image.relative_to(root).parts for image in images)
        if not paths:
            raise NncliError(
                f"the folder {root} holds no images",
                help=f"give a folder of CLASS/image files, or a glob such as {root / '*.csv'}",
            )
        self._texts = {"file": ["/".join(parts) for parts in paths]}
        if any(labels := [parts[0] if len(parts) > 1 else "" for parts in paths]):
            self._texts["label"] = labels
        names = ["image", *self._texts]
        if alias is not None and normalized_name(alias) not in names:
            names.append(alias)
        super().__init__(str(root), names)
        files = self._texts["file"]
        self.origin = RowOrigin([FileRows(self.name, len(files), folder=root, row_names=files)])
        self._rules = rules

    def _read(self, name: str) -> Column:
        if name not in self._texts:
            return ImageColumn(name, self.origin, self._texts["file"])
        classes = set(self._texts[name]) - {""}
        are_splits = len(classes) > 1 and set(map(normalized_name, classes)) <= _SPLIT_NAMES
        if name == "label" and are_splits and self._rules > 1:
            raise NncliError(
                f"the classes of {self.name} are named like splits: {', '.join(sorted(classes))}",
                help="name each split's own folder, as in `train: images/train`; "
                "if they are classes, rename one",
            )
        return text_column(name, self.origin, self._texts[name])


def text_column(name: str, origin: RowOrigin, texts: Sequence[str]) -> Column:
    from nncli.sources.arrow import from_texts  # Arrow is slow to import
    from nncli.sources.blocks import CellBlocks
    from nncli.sources.columns.text_column import TextColumn

    return TextColumn(name, origin, (), CellBlocks.of(from_texts(texts)), TextFormat())


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the images at any depth. Follow links, unless they lead back to a folder `above`."""
    with reading(folder):
        if (real := folder.resolve()) in above:
            return
        for entry in folder.iterdir():
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            if entry.is_dir():
                yield from find_images(entry, above | {real})
            elif is_image_file(entry):
                yield entry
