"""This module encodes a `mask` field: a class index for each pixel, and which pixels count."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.label_index import IndexEncoder
from nncli.data.images import loading
from nncli.data.images.masks import (
    WHITE,
    PixelValue,
    StoredMask,
    common_palette,
    grey,
    map_masks,
    nearest,
)
from nncli.data.images.pixels import Size
from nncli.data.transforms import ElementMap, EncodedField
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import MaskOptions, MaskValue
from nncli.recipe.field_spec import FieldSpec, MaskSpec
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import ImageColumn
from nncli.unknown import UNKNOWN
from nncli.wording import some

_MOST_UNSTATED = 32  # classes; more values are usually the shades of smoothed edges
_NO_CLASS = -1


@dataclass(frozen=True)
class MaskEncoder(IndexEncoder):
    """A `MaskEncoder` stretches each mask to `size`, and turns its ids or colours into indices."""

    type_name = "mask"
    can_mask = True

    columns: tuple[str, ...]
    size: Size
    names: tuple[str, ...]
    values: tuple[MaskValue, ...]
    """Each class's id, or its colour as `#rrggbb`."""
    ignored: tuple[MaskValue, ...] = ()
    palette: tuple[tuple[int, str], ...] = ()
    """The colour of each id, if the training masks had a palette."""
    threshold: float | None = None
    aligned_with: str | None = None
    """The `image` field of the masks' pictures."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names

    @classmethod
    def declare(cls, name: str, options: MaskOptions, scalar_cells: bool) -> FieldSpec:
        size, names = options.height_and_width or (UNKNOWN, UNKNOWN), options.class_names
        return _spec(name, size, names, options.aligned_with)

    @classmethod
    def blank_rows(cls, column: Column) -> Array:
        return (ImageColumn.of(column) or column).missing()

    @classmethod
    def fit(cls, options: MaskOptions, data: FieldData) -> Self:
        """Find the classes in all rows of the source, as a split may leave a rare one out."""
        size, rows = options.height_and_width, data.all_splits[0].rows
        found = map_masks(_shape_and_values, data.column, rows, size, options.threshold)
        if not (by_mask := {values for _, values in found}):
            raise data.all_blank_error()
        if not (size or options.aligned_with) and len({shape for shape, _ in found}) > 1:
            message = f"the masks of `{data.name}` differ in size"
            raise NncliError(message, help="set `size`, as in `size: 64`, to resize them all")
        palette = common_palette(seen := frozenset[PixelValue]().union(*by_mask))
        ignored = options.ignored
        if ignored is None:
            ignored = () if palette is None else _void_ids(options, by_mask)
        skips = cls((), (0, 0), (), (), ignored, tuple(sorted((palette or {}).items())))
        kept = [each for each in seen if skips._index(each) == _NO_CLASS]
        own: Collection[MaskValue] = _ids(kept)
        if palette is None:
            own = set(filter(None, (x.colour or grey(x.id) for x in kept)))
        values = options.class_values or _class_values(options, data.name, sorted(own))
        is_named = options.class_names and not isinstance(options.classes, int)
        names = options.class_names if is_named else tuple(map(str, values))
        fitted = replace(skips, size=found[0][0], names=names, values=values)
        return replace(fitted, threshold=options.threshold).share_with(options, data)

    def share_with(self, options: MaskOptions, data: FieldData) -> Self:
        size = options.height_and_width or self.size
        return replace(self, columns=data.names, size=size, aligned_with=options.aligned_with)

    @cached_property
    def _indices(self) -> dict[object, int]:
        """The index of each id and colour. An ignored one has the index after the last class."""
        stated = dict.fromkeys(self.ignored, len(self.values))
        stated |= {value: index for index, value in enumerate(self.values)}
        palette = dict(self.palette)
        shown = {palette.get(x) or grey(x): at for x, at in stated.items() if isinstance(x, int)}
        return {key: at for key, at in [*shown.items(), *stated.items()] if key is not None}

    def _index(self, value: PixelValue) -> int:
        """Match a value by its id, or by its colour if it is stored in another way."""
        trained = next((colour for id, colour in self.palette if id == value.id), None)
        keys = [value.id, value.colour or grey(value.id)]
        if value.colour not in (None, trained):
            keys = [value.colour] if trained else keys[::-1]
        return next((self._indices[key] for key in keys if key in self._indices), _NO_CLASS)

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        column, count = data.column, len(self.values)
        store = loading.allocate((column.origin.count, *self.size), np.min_scalar_type(count))
        if files := ImageColumn.of(column):
            if not data.masked:
                data.refuse_blanks(files, files.missing(), np.asarray)
            store[files.missing()] = count

        def encode(row: int, mask: StoredMask) -> None:
            table = np.array(list(map(self._index, mask.values)))
            if table.min() == _NO_CLASS:
                raise self._stranger(mask.values[table.argmin()], data, row)
            store[row] = table[mask.distinct.searchsorted(nearest(mask.codes, self.size))]
            data.own_sizes[row] = mask.codes.shape

        map_masks(encode, column, data.rows, self.size, self.threshold)
        indices = ElementMap(store, partial(_zero_if_ignored, count))
        known = ElementMap(store, partial(np.not_equal, count))
        return {
            data.name: EncodedField([indices], self.size, "int64", per_batch=True),
            f"{data.name}.known": EncodedField([known], self.size, "bool", per_batch=True),
        }

    def _stranger(self, value: PixelValue, data: FieldData, row: int) -> NncliError:
        """Return the error for a pixel that is neither of a class nor ignored."""
        where = f"{data.column.origin.describe(row)}: the mask in column `{data.column.name}`"
        if isinstance(value.id, float):
            what = "a pixel that is no id or colour" if math.isnan(value.id) else f"{value.id:g}"
            advice = "give each pixel a whole number, or set `threshold` for two classes"
            return NncliError(f"{where} holds {what}", help=advice)
        return NncliError(
            f"{where} holds {' or '.join(f'`{x}`' for x in value if x is not None)}, which is "
            f"not among the classes of `{data.name}`",
            help=f"those are {some([*map(str, self.values)])}; "
            "correct it, or train with it in `classes` or `ignore`",
        )

    def stored_values(self) -> Array:
        """Return what a mask holds for each class: an id, or the three bytes of a colour."""
        if all(isinstance(value, int) for value in self.values):
            ids = np.array(self.values)
            return ids.astype(np.result_type(*map(np.min_scalar_type, (ids.min(), ids.max()))))
        return self.colours()

    def colours(self) -> Array:
        """Return each class's colour as a viewer shows the masks, as `[classes, 3]` bytes."""
        palette = dict(self.palette)
        found = (x if isinstance(x, str) else palette.get(x) or grey(x) for x in self.values)
        return np.array([[*bytes.fromhex((x or "#ffffff")[1:])] for x in found], np.uint8)

    def spec(self, name: str) -> FieldSpec:
        return _spec(name, self.size, self.names, self.aligned_with)


def _spec(name: str, size: Size, labels: tuple[str, ...], picture: str | None) -> MaskSpec:
    classes = len(labels) or UNKNOWN
    return MaskSpec(
        name, "category", size, classes, masked=True, aligned_with=picture, labels=labels
    )


def _shape_and_values(row: int, mask: StoredMask) -> tuple[Size, frozenset[PixelValue]]:
    """Leave out fractions, of which there may be very many. Encoding names the first."""
    whole = (each for each in mask.values if not isinstance(each.id, float))
    return mask.codes.shape, frozenset(whole)


def _ids(values: Collection[PixelValue]) -> set[int]:
    ids: list[object] = [value.id for value in values]
    return {each for each in ids if isinstance(each, int)}


def _zero_if_ignored(count: int, indices: Array) -> Array:
    return np.asarray(indices * (indices != count))


def _void_ids(options: MaskOptions, by_mask: Collection[frozenset[PixelValue]]) -> tuple[int, ...]:
    """Return the ids that by custom mark unlabelled pixels: negative ones, and 255 among small."""
    by_ids = list(map(_ids, by_mask))
    ids, count = set[int]().union(*by_ids), len(options.class_names)
    void = {each for each in ids if each < 0}
    is_beside_others = any(WHITE in own and own - void - {0, WHITE} for own in by_ids)
    stands_apart = 1 in ids or options.class_values or max(ids - {WHITE}, default=0) < count
    if is_beside_others and stands_apart and count <= WHITE:
        void.add(WHITE)
    return tuple(sorted(void.difference(options.class_values)))


def _class_values(options: MaskOptions, name: str, found: list[MaskValue]) -> tuple[MaskValue, ...]:
    """Return each class's id or colour, if the recipe gives at most their names or their number."""
    shown, count = some([*map(str, found)]), len(options.class_names)
    if options.threshold is not None:
        return 0, WHITE
    if not count and (len(found) > _MOST_UNSTATED or {WHITE - 1, "#fefefe"} & set(found)):
        raise NncliError(
            f"the masks of `{name}` hold {len(found):,} values, as if their edges were smoothed",
            help="for two classes, set `threshold: 128`; "
            f"if each value is a class, set `classes: {len(found)}`",
        )
    if not count and len(found) == 1:
        advice = "check which column it reads, or list the `classes`"
        raise NncliError(f"the masks of `{name}` hold only {shown}", help=advice)
    has_colours = any(isinstance(each, str) for each in found)
    if has_colours and count and (count != len(found) or options.classes != count):
        raise NncliError(
            f"the masks of `{name}` hold the colours {shown}, which `classes` does not name",
            options.span("classes"),
            help='give each class its colour, as in `classes: {sky: "#0000ff", grass: "#00ff00"}`',
        )
    return tuple(found if count in (0, len(found)) and found else range(count or 2))
