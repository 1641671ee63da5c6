"""This module shows some rows of a `mask` target: the picture, its mask and the prediction."""

from __future__ import annotations

import colorsys
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from nncli.data.encoders import MaskEncoder
from nncli.data.images.masks import nearest
from nncli.data.rows import Rows
from nncli.export.report.markup import label, note, tag
from nncli.export.report.pictures import picture_grid
from nncli.ir.types import Array
from nncli.recipe.field_spec import FieldSpec, StandardisedImageSpec

_SHOWN, _SIDE = 6, 128
_KEYS_A_LINE, _MAX_KEYS = 12, 48
_IGNORED = 255, 255, 255


def mask_pictures(
    encoder: MaskEncoder,
    picture: FieldSpec | None,
    sampled: Sequence[tuple[Rows, int]],
    masks: tuple[Array, Array, Array],
    losses: Array,
) -> Iterator[Element]:
    """Yield rows from the lowest loss to the highest. `masks` are actual, predicted and known."""
    actual, predicted, known = masks
    means = np.where(known, losses, 0).sum(1) / np.maximum(known.sum(1), 1)
    order = [row for row in means.argsort(kind="stable").tolist() if known[row].any()]
    if not order:
        return
    chosen = [order[at] for at in np.unique(np.linspace(0, len(order) - 1, _SHOWN).astype(int))]
    colours = np.vstack([_colours(encoder), _IGNORED]).astype(np.uint8)
    lines = {
        "actual": [colours[np.where(known[row], actual[row], -1)] for row in chosen],
        "predicted": [colours[predicted[row]] for row in chosen],
    }
    grid = [[_shrunk(x.reshape(*encoder.size, 3)) for x in line] for line in lines.values()]
    captions = [[name] * len(chosen) for name in lines]
    if picture:
        grid.insert(0, [_shrunk(_input_pixels(picture, *sampled[row])) for row in chosen])
        captions.insert(0, [label(x.describe(at)) for x, at in map(sampled.__getitem__, chosen)])
    yield tag("h3", "Pictures")
    yield picture_grid(grid, captions, _SIDE)
    present = np.union1d(actual[chosen][known[chosen]], predicted[chosen])
    keys = [(colours[x], label(encoder.labels[x])) for x in present[present >= 0][:_MAX_KEYS]]
    keys += [] if known[chosen].all() else [(colours[-1], "ignored")]
    groups = [keys[at : at + _KEYS_A_LINE] for at in range(0, len(keys), _KEYS_A_LINE)]
    swatches = [[colour.reshape(1, 1, 3) for colour, _ in group] for group in groups]
    yield picture_grid(swatches, [[name for _, name in group] for group in groups], 16)
    yield note("The rows are evenly spaced from the lowest loss, on the left, to the highest.")


def _colours(encoder: MaskEncoder) -> Array:
    """Return the masks' own colours, or if those are all grey, black and then distinct hues."""
    if np.ptp(own := encoder.colours(), axis=1).any():
        return own
    hues = (colorsys.hsv_to_rgb(index * 0.618 % 1, 0.75, 240) for index in range(1, len(own)))
    return np.array([(0, 0, 0), *hues])


def _input_pixels(spec: FieldSpec, rows: Rows, index: int) -> Array:
    rows.gather(spec.name, np.array([index]), pixels := np.zeros((1, *(spec.shape or ()))))
    if isinstance(spec, StandardisedImageSpec):
        pixels = pixels * spec.deviation + spec.mean
    return np.asarray(np.rint(pixels[0, ..., :3].clip(0, 1) * 255), np.uint8)


def _shrunk(pixels: Array) -> Array:
    height, width = pixels.shape[:2]
    longest = max(height, width, _SIDE)
    return nearest(pixels, (-(-height * _SIDE // longest), -(-width * _SIDE // longest)))
