"""This module keeps a field in step with the one whose positions it follows.

A mask has a class for each pixel of its picture. A list may have an element for each word of a
text, or for each element of another list.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nncli.data.encoders import CategoryEncoder, Encoder, MaskEncoder, NumberEncoder
from nncli.data.encoders.base import FieldData
from nncli.data.encoders.lists import ListLayout
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import MaskOptions
from nncli.sources import large
from nncli.sources.columns.splitting import as_lists
from nncli.wording import counted


def with_aligned_sizes(encoders: Mapping[str, Encoder], options: DataOptions) -> dict[str, Encoder]:
    """Give each fitted encoder the size of the field that it is aligned with."""
    result = dict(encoders)
    for name, own in encoders.items():
        if (other := _other_field(own)) not in encoders:
            continue
        field, shape = options.fields[name], encoders[other].spec(other).shape or ()
        if isinstance(own, MaskEncoder) and isinstance(field, MaskOptions):
            result[name] = replace(own, size=field.height_and_width or (shape[0], shape[1]))
        elif isinstance(own, NumberEncoder | CategoryEncoder) and own.lists:
            result[name] = replace(own, lists=replace(own.lists, length=shape[0]))
    return result


def check_alignment(encoders: Mapping[str, Encoder], data: Mapping[str, FieldData]) -> None:
    """Report each encoded field that has a row which does not fit its other field's."""
    for name, own in encoders.items():
        if (other := _other_field(own)) in encoders:
            with data[name].report.catching(data[name].span):
                if isinstance(own, MaskEncoder):
                    _check_proportions(own, data[name], data[other])
                elif layout := _layout(own):
                    _check_lengths(layout, data[name], _layout(encoders[other]), data[other])


def _layout(encoder: Encoder) -> ListLayout | None:
    return encoder.lists if isinstance(encoder, NumberEncoder | CategoryEncoder) else None


def _other_field(encoder: Encoder) -> str:
    aligned = encoder if isinstance(encoder, MaskEncoder) else _layout(encoder)
    return (aligned.aligned_with if aligned else None) or ""


def _check_lengths(
    layout: ListLayout, own: FieldData, other_layout: ListLayout | None, other: FieldData
) -> None:
    """Refuse a list of another length than its row's words or other list. A masked blank fits."""
    lists = as_lists(own.column, layout.separator)
    wanted = as_lists(other.column, other_layout.separator if other_layout else " ").lengths
    differs = (lists.lengths != wanted) & ~(lists.is_blank & own.masked)
    if len(found := np.flatnonzero(large.take(differs, own.rows))):
        row, noun = int(own.rows[found[0]]), "element" if other_layout else "word"
        parted = "spaces" if layout.separator == " " else f"`{layout.separator}`"
        raise NncliError(
            f"{lists.origin.describe(row)}: column `{lists.name}` holds a list of "
            f"{lists.lengths[row]:,} for the {counted(wanted[row], noun)} of `{other.name}`"
            + (f" ({len(found):,} such rows)" if len(found) > 1 else ""),
            help=f"give one for each {noun}: as a list, or in a text parted by {parted}",
        )


def _check_proportions(encoder: MaskEncoder, masks: FieldData, pictures: FieldData) -> None:
    """Refuse a mask that is not its picture scaled, unless it has the field's size already."""
    for row, (height, width) in sorted(masks.own_sizes.items()):
        down, across = size = pictures.own_sizes[row]
        is_scaled = abs(height * across - width * down) <= max(height, width, *size)
        if not is_scaled and (height, width) != encoder.size:
            raise NncliError(
                f"{masks.column.origin.describe(row)}: the mask in column `{masks.column.name}` "
                f"is [{height}, {width}], but its picture is [{down}, {across}]",
                help="check that the two belong together, and that neither is turned or cropped",
            )
