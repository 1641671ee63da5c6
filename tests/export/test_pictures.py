"""The report's grids of pictures, read back by Pillow."""

import io
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image

from nncli.export.report.markup import document
from nncli.export.report.pictures import picture_grid


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 1), (5, 7, 3), (1, 1), (2, 300, 3)])
def test_a_picture_keeps_its_pixels(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    (image,) = picture_grid([[pixels]]).iter("img")
    data = b64decode(image.get("src").removeprefix("data:image/png;base64,"))
    Image.open(io.BytesIO(data)).verify()
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(data))).reshape(shape), pixels)
    assert int(image.get("width")) == {7: 91, 1: 96, 300: 96}[shape[1]]


def test_captions_are_optional_and_stay_text():
    pixels = np.zeros((2, 2), np.uint8)
    grid = picture_grid([[pixels] * 2, [pixels]], [['"><b>']])
    assert [[x.findtext("div") for x in row] for row in grid.iter("tr")] == [
        ['"><b>', None],
        [None],
    ]
    page = document("", grid)
    assert b'"><b>' not in page and b"img-src data:" in page
