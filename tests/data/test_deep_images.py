"""Images of over 8 bits share one scale, which the model remembers."""

import json
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nncli.data.encoders import encoder_from_state

FIELDS = {"image": {"type": "image"}}
COUNTS = np.array([[[20, 21], [22, 23]], [[40, 60], [80, 100]]])


def png(pixels):
    """Pillow writes no 16-bit colour."""
    height, width, bands = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + lines, b"IEND")
    )


def tiff(pixels, compressed=False):
    height, width, bands = pixels.shape
    data = zlib.compress(pixels.tobytes()) if compressed else pixels.tobytes()
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if compressed else 1}
    tags |= {262: 1 + (bands > 1), 273: 8, 277: bands, 278: height, 279: len(data)}
    tags[339] = "uif".index(pixels.dtype.kind) + 1
    data += b"\0" * (len(data) % 2)
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


@pytest.fixture
def folder(write):
    def folder(images, name="set"):
        paths = [write(tiff(x[..., None]), f"{name}/{n}.tif") for n, x in enumerate(images)]
        return paths[0].parent

    return folder


@pytest.mark.parametrize(
    ("pixels", "black", "white"),
    [
        (COUNTS.astype("<u2"), 0, 127),
        (COUNTS.astype("<u2") * 40, 0, 4095),
        (COUNTS.astype("<u2") * 600, 0, 65535),
        (COUNTS.astype("<i4"), 0, 255),
        (COUNTS.astype("<i4") // 20, 0, 7),
        (COUNTS.astype("<i4") * 10_000, 0, 2**20 - 1),
        (COUNTS.astype("<u4") * 40_000_000, 0, 2**32 - 1),
        (COUNTS.astype("<i2") * 10 - 700, -512, 511),
        (COUNTS.astype("<f4") / 200, 0, 1),
        (COUNTS.astype("<f4") / 30, 0, 4),
        (COUNTS.astype("<f4") / 2**20, 0, 2**-13),
        (COUNTS.astype("<f4") * -0.75, -128, 0),
    ],
)
def test_one_scale_serves_the_set_and_any_image_later(load, folder, pixels, black, white):
    wanted = (pixels[..., None].astype(float) - black) / (white - black)
    data = load(folder(pixels), FIELDS)
    assert_allclose(data("image"), wanted, 1e-6)
    saved = encoder_from_state(json.loads(json.dumps(data.dataset.encoders["image"].state())))
    later = load(folder(pixels[:1], "new"), FIELDS, preset={"image": saved})
    assert_allclose(later("image"), wanted[:1], 1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif", "a.jp2"])
def test_sixteen_bit_grey_in_each_format(load, write_image, name):
    data = load(write_image(name, COUNTS[1].astype(np.uint16)), FIELDS)
    assert_allclose(data("image")[0, ..., 0], COUNTS[1] / 127, 1e-6)


@pytest.mark.parametrize("form", ["rgb", "rgba", "la", "tiff", "deflated", "ppm"])
def test_sixteen_bit_colour_keeps_both_bytes(load, write, form):
    colour = np.array([[[20, 300, 1000], [513, 100, 0]]], "<u2")
    if form == "la":
        colour = colour[..., 2:]
    opaque = np.full((1, 2, int(form in ("rgba", "la"))), 65535, "<u2")
    stored = np.concatenate([colour, opaque], -1)
    content = tiff(stored, form == "deflated") if form in ("tiff", "deflated") else png(stored)
    if form == "ppm":
        content = b"P6 2 1 65535\n" + stored.astype(">u2").tobytes()
    found = load(write(content, "a.png"), FIELDS)("image")[0]
    assert_allclose(found, np.broadcast_to(colour / 1023, found.shape), 1e-6)


@pytest.mark.parametrize("as_files", [False, True])
def test_resizing_keeps_small_counts_beside_a_bright_image(load, npz, folder, as_files):
    pixels = np.array([20, 21, 65535], np.uint16).repeat(16).reshape(3, 4, 4)
    source = folder(pixels) if as_files else npz(image=pixels)
    found = load(source, {"image": {"type": "image", "size": 2}})("image")
    assert_allclose(found[:, 0, 0, 0] * 65535, [20, 21, 65535], 1e-6)


@pytest.mark.parametrize(("trained", "white"), [(np.uint16, 127), (np.float32, 255)])
def test_an_array_keeps_the_scale_of_training(load, npz, trained, white):
    data = load(npz(image=COUNTS.astype(trained)), FIELDS)
    assert_allclose(data("image")[..., 0], COUNTS / white)
    dark = data.read(npz("new.npz", image=np.ones((1, 2, 2), np.float32)))
    assert_allclose(data("image", dark), np.full((1, 2, 2, 1), 1 / white))


def test_faint_floats_survive_resizing(load, npz):
    data = load(npz(image=np.full((1, 4, 4), 3 / 4096)), {"image": {"type": "image", "size": 2}})
    assert_allclose(data("image"), np.full((1, 2, 2, 1), 0.75))


def test_images_of_another_depth_are_read_correctly_or_refused(load, folder):
    bytes_, counts = folder(COUNTS.astype("u1"), "a"), folder(COUNTS.astype("<u2"), "b")
    photos = folder(COUNTS.astype("<u2") * 257, "c")
    for trained, given in [(bytes_, photos), (photos, bytes_)]:
        data = load(trained, FIELDS)
        assert_allclose(data("image", data.read(given))[..., 0], COUNTS / 255, 1e-6)
    for trained, given in [(bytes_, counts), (counts, bytes_)]:
        (data := load(trained, FIELDS)).read(given)
        assert "0.tif has" in data.error and "training images were scaled for" in data.error


def test_a_prediction_counts_the_images_that_are_far_brighter(load, folder):
    data = load(folder(COUNTS.astype("<u2")), FIELDS)
    rows = data.read(folder(COUNTS.astype("<u2") * 5, "new"), predicting=True)
    assert_allclose(data("image", rows)[..., 0], COUNTS * 5 / 127, 1e-6)
    assert "(1 row of `image`)" in data.warnings[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -3.4e38])
def test_a_pixel_without_a_value_is_refused(load, folder, value):
    assert "no finite value" in load(folder(np.array([[[0.5, value]]], "<f4")), FIELDS).error


def test_a_model_that_saved_no_scale_keeps_the_range_of_the_type(load, folder):
    saved = encoder_from_state({"type": "image", "columns": ["image"], "shape": [2, 2, 1]})
    data = load(folder(COUNTS.astype("<u2") * 10), FIELDS, preset={"image": saved})
    assert_allclose(data("image")[..., 0], np.rint(COUNTS * 10 / 257) / 255)
    assert "scale" not in data.dataset.encoders["image"].state()


@pytest.mark.parametrize("as_files", [False, True])
def test_a_saturated_pixel_does_not_darken_the_others(load, npz, folder, as_files):
    pixels = COUNTS.astype("<u2")
    pixels[0, 0, 0] = 65535
    wanted = pixels / 127
    wanted[0, 0, 0] = 1 + np.log(65535 / 127)
    source = folder(pixels) if as_files else npz(image=pixels)
    data = load(source, FIELDS)
    saved = encoder_from_state(json.loads(json.dumps(data.dataset.encoders["image"].state())))
    for each in (data, load(source, FIELDS, preset={"image": saved})):
        assert_allclose(each("image")[..., 0], wanted, 1e-6)
