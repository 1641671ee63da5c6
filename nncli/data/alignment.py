"""This module keeps a field in step with the one whose positions it follows.

A mask has a class for each pixel of its picture.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nncli.data.encoders import Encoder, ImageEncoder, MaskEncoder
from nncli.data.encoders.base import FieldData
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import MaskOptions


def with_aligned_sizes(encoders: Mapping[str, Encoder], options: DataOptions) -> dict[str, Encoder]:
    """Give each fitted encoder the size of the field that it is aligned with."""
    result = dict(encoders)
    for name, own in encoders.items():
        field = options.fields[name]
        other = encoders.get(getattr(own, "aligned_with", None) or "")
        if isinstance(own, MaskEncoder) and isinstance(other, ImageEncoder):
            assert isinstance(field, MaskOptions)
            result[name] = replace(own, size=field.height_and_width or other.shape[:2])
    return result


def check_alignment(encoders: Mapping[str, Encoder], data: Mapping[str, FieldData]) -> None:
    """Report each encoded field that has a row which does not fit its other field's."""
    for name, own in encoders.items():
        if (other := getattr(own, "aligned_with", None)) in encoders:
            with data[name].report.catching(data[name].span):
                if isinstance(own, MaskEncoder):
                    _check_proportions(own, data[name], data[other])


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
