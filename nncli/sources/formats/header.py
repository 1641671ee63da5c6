"""This module names a table's columns: by its header row, or as `data.header` says if it has none.

A first row that looks like data is an error, as taking it for the header would lose that row.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.formats.layout import Row, count_filled, count_wanted, find_header, is_number
from nncli.sources.source import normalized_name

_NUMBERED = re.compile(r"column([1-9]\d{0,5})")
_YEAR = re.compile(r"(?:19|20)\d\d")


class TableHeader(NamedTuple):
    """A `TableHeader` has the names of a table's columns, and says where its data starts."""

    names: Row
    start: int
    """The index of the first row of data among the rows that are not empty."""
    is_in_file: bool = True


class HeaderFinder:
    """A `HeaderFinder` goes by the columns that a recipe names, or that a trained model needs."""

    def __init__(self, options: DataOptions, needed: Sequence[str]) -> None:
        self._options, self._needed = options, set(map(normalized_name, needed))
        self.wanted = self._needed | set(map(normalized_name, options.named_columns()))

    @property
    def key(self) -> object:
        """All that the finder's answers depend on, apart from the options for reading."""
        return sorted(self.wanted), self._without_targets(sorted(self.wanted))

    def find(self, rows: Sequence[Row]) -> TableHeader:
        """Return the header, given the first rows that are not empty."""
        index = find_header(rows, self.wanted)
        if self._options.header in (None, True):
            return TableHeader(rows[index], index + 1)
        widths, may_be_short = Counter(map(len, rows)), self._options.short_rows
        width = max(widths) if may_be_short else widths.most_common(1)[0][0]
        known = self.wanted | set(map(normalized_name, self.names(width)))
        if 2 * count_wanted(rows[index], known) > count_filled(rows[index]):  # it has one after all
            return TableHeader(rows[index], index + 1)
        has_title = len(rows[0]) == 1 and width > 2 and not may_be_short
        return TableHeader(self.names(width), int(has_title), is_in_file=False)

    def names(self, width: int) -> list[str]:
        """Name the columns of rows of `width` cells. New rows may leave out the targets."""
        if isinstance(stated := self._options.header, tuple):
            names = list(stated)
        else:
            numbers = [int(found[1]) for x in self.wanted if (found := _NUMBERED.fullmatch(x))]
            names = [f"column{number + 1}" for number in range(max([width, *numbers]))]
        inputs = self._without_targets(names)
        return inputs if len(inputs) == width and not self._options.short_rows else names

    def check_unnamed(self, names: Row, rows: Sequence[Row], file: str) -> None:
        """Refuse new rows without a header if they may lack either a target or their last cells."""
        first = names[: max(map(len, rows), default=0)]
        if self._options.short_rows and len(self._without_targets(first)) < len(first) < len(names):
            raise NncliError(
                f"no row of {file} has all {len(names)} cells, so its columns are in doubt",
                help="give the file a header row",
            )

    def _without_targets(self, names: Row) -> list[str]:
        """Leave out the columns of the fields that a trained model does not need now."""
        fields = self._options.fields.items() if self._needed else ()
        read = {normalized_name(x) for name, own in fields for x in own.named_columns(name) or ()}
        targets = read - self._needed
        return [name for name in names if normalized_name(name) not in targets]

    def check(self, header: Row, below: Sequence[Row], file: str) -> None:
        """Refuse a header that looks like the rows `below` it, unless the recipe confirms it."""
        if (
            self._options.header is None
            and self._options.rules > 1
            and self._is_data(header, below)
        ):
            cells = ", ".join(cell.strip()[:20] for cell in header[:4])
            raise NncliError(
                f"{file} seems to have no header: `{cells}` looks like the rows under it",
                help="set `data.header` to `false`, which names the columns `column1` to "
                f"`column{len(header)}`, or to a list of names, or to `true` if that row is the "
                "header; `init` takes it as `--set data.header=false`",
            )

    def _is_data(self, header: Row, below: Sequence[Row]) -> bool:
        filled = {index: cell.strip() for index, cell in enumerate(header) if cell.strip()}
        if 2 * count_wanted(header, self.wanted) > len(filled) or _is_sequence([*filled.values()]):
            return False
        below = [row for row in below if row != header]
        alike = 0
        for index, cell in filled.items():
            column = [own for row in below if index < len(row) and (own := row[index].strip())]
            patterns = list(map(_pattern, column))
            if count := patterns.count(_pattern(cell)):
                alike += count > 1 or is_number(cell)  # a name may be one value by chance
            elif any(map(str.isalpha, cell)) and (
                normalized_name(cell) in self.wanted or 2 * patterns.count("0") > len(patterns)
            ):
                return False
        return 2 * alike >= len(filled)


def _pattern(cell: str) -> str:
    """Replace a number, or else each run of digits, by 0."""
    return "0" if is_number(cell) else re.sub(r"\d+", "0", cell)


def _is_sequence(cells: Sequence[str]) -> bool:
    """Return whether the numbers in a row name columns, as years and even steps do."""
    texts = [cell for cell in cells if re.fullmatch(r"\d+(?:\.\d+)?", cell)]
    if len(texts) < 2 or len(set(texts)) < len(texts) or 2 * len(texts) <= len(cells):
        return False
    steps = {round(float(b) - float(a), 6) for a, b in pairwise(texts)}
    is_even = len(steps) == 1 and (len(texts) > 3 or texts[:2] == ["0", "1"])
    return is_even or all(map(_YEAR.fullmatch, texts))
