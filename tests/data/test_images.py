"""These tests cover `image` fields: decoding, resizing and colour modes."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from nncli.data.encoders import encoder_from_state
from nncli.data.images import loading

RGB = np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3) * 7


def image(**options):
    return {"image": {"type": "image", **options}}


@pytest.mark.parametrize(
    "stored",
    [RGB, RGB.astype(">u2") * 257, RGB.astype(np.int64), RGB.astype(np.float32), RGB / 255],
)
def test_pixels_of_any_type_become_unit_floats(load, npz, stored):
    assert_allclose(load(npz(image=stored), image())("image"), RGB / 255)


@pytest.mark.parametrize(
    ("value", "words"),
    [(-0.5, "`-0.5`"), (1.5, "`1.5`"), (256, "`256`"), (np.inf, "`inf`"), (np.nan, "is blank")],
)
def test_pixels_on_another_scale_are_refused(load, npz, value, words):
    error = load(npz(image=[[[0, 1]], [[0, value]]]), image()).error
    assert "row 1" in error and words in error


def test_flat_pixels_need_their_size(load, npz):
    flat = npz(image=RGB.reshape(2, 18))
    assert_allclose(load(flat, image(size=[2, 3]))("image"), RGB / 255)
    assert "set `size`" in load(flat, image()).error
    assert "set `size`" in load(npz(image=np.zeros((1, 16))), image(size=2)).error


def test_channels_first_is_refused(load, npz):
    assert "channels last" in load(npz(image=np.zeros((1, 3, 8, 8))), image()).error


def test_pixels_need_pillow_only_to_be_resized(load, npz, write_image, monkeypatch):
    file, grey = write_image("a.png"), npz(image=RGB[..., 0])
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert_allclose(load(grey, image(channels=3))("image"), RGB[..., [0, 0, 0]] / 255)
    assert "`images` extra" in load(grey, image(size=1)).error
    assert "`images` extra" in load(file, image()).error


def test_mapped_pixels_are_read_only_when_batched(load, tmp_path):
    stored = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (1, 2, 2))
    data = load({"image": tmp_path / "x.npy"}, image(), dtype="float32")
    stored[:] = 255
    assert_array_equal(data("image"), np.ones((1, 2, 2, 1)))


def test_the_centre_is_cropped_on_whole_pixels(load, npz):
    wide = np.arange(10, dtype=np.uint8).reshape(1, 2, 5) * 20
    assert_allclose(load(npz(image=wide), image(size=2))("image")[..., 0], wide[..., 1:3] / 255)


def test_shrinking_covers_the_size_and_averages(load, write_image):
    stripes = np.zeros((40, 120), np.uint8)
    stripes[:, 30:90:2] = 200
    found = load(write_image("a.png", stripes), image(size=5))("image")
    assert_allclose(found, np.full((1, 5, 5, 1), 100 / 255), atol=1 / 255)


def red_palette():
    palette = Image.new("P", (1, 1), 1)
    palette.putpalette([0, 0, 0, 255, 0, 0])
    return palette


@pytest.mark.parametrize(
    ("name", "content", "channels", "expected"),
    [
        ("a.png", Image.new("L", (1, 1), 51), None, [51]),
        ("a.png", Image.new("L", (1, 1), 51), 4, [51, 51, 51, 255]),
        ("a.png", Image.new("1", (1, 1), 1), None, [255]),
        ("a.png", Image.new("I;16", (1, 1), 51 * 257), None, [51]),
        ("a.pgm", Image.new("I", (1, 1), 51 * 257), None, [51]),
        ("a.tif", Image.new("F", (1, 1), 0.2), None, [51]),
        ("a.png", Image.new("LA", (1, 1), (0, 51)), None, [204]),
        ("a.png", Image.new("RGBA", (1, 1), (255, 0, 0, 51)), None, [255, 204, 204]),
        ("a.png", Image.new("RGBA", (1, 1), (255, 0, 0, 51)), 4, [255, 0, 0, 51]),
        ("a.bmp", Image.new("RGB", (1, 1), (0, 200, 0)), 1, [round(0.587 * 200)]),
        ("a.jpg", Image.new("CMYK", (1, 1), (255, 0, 0, 0)), None, [0, 255, 255]),
        ("a.gif", red_palette(), None, [255, 0, 0]),
    ],
)
def test_colour_modes(load, write_image, name, content, channels, expected):
    found = load(write_image(name, content), image(channels=channels))("image")
    assert_allclose(found.ravel() * 255, expected)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_photograph_is_turned_upright(load, write_image, name):
    pixels = np.zeros((8, 16), np.uint8)
    pixels[:, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # show it a quarter turn clockwise
    found = load(write_image(name, pixels, exif=exif), image())("image")
    assert_allclose(found[0, ..., 0], np.rot90(pixels, -1) / 255, atol=0.01)


def test_paths_start_from_each_table(load, write, write_image, tmp_path):
    write_image("one/p/a.png", 51)
    write_image("two/p/a.png", 102)
    write("image,n\np/a.png,1\np\\a.png,2\n", "one/t.csv")
    write("image,n\np/a.png,3\n", "two/t.csv")
    data = load(tmp_path / "*/t.csv", image() | {"rest": "features"})
    assert_allclose(data("image")[:, 0, 0, 0], [0.2, 0.2, 0.4])
    assert data.dataset.encoders["rest"].columns == ("n",)


@pytest.mark.parametrize("form", ["bytes", "record"])
def test_image_files_inside_parquet(load, write_image, tmp_path, form):
    cells = [write_image(f"{at}.png", pixels).read_bytes() for at, pixels in enumerate(RGB)]
    if form == "record":
        cells = [{"bytes": cells[0], "path": "gone.png"}, {"bytes": None, "path": "1.png"}]
    pq.write_table(pa.table({"image": [*cells, None]}), path := tmp_path / "t.parquet")
    assert_allclose(load(path, image(), blanks="drop")("image"), RGB / 255)
    assert "row 2 (counting from 0) of t.parquet: column `image` is b" in load(path, image()).error
    assert "an `image` field" in load(path, {"x": "features"}).error


def test_sizes_that_differ_are_named(load, write_image):
    write_image("a.png")
    write_image("b.png", RGB[0])
    error = load("image\na.png\nb.png\n", image()).error
    assert "a.png (row 2 of train.csv) is [2, 2], but b.png (row 3 of train.csv) is [2, 3]" in error
    assert load("image\na.png\nb.png\n", image(size=2))("image").shape == (2, 2, 2, 3)


@pytest.mark.parametrize("options", [{}, {"size": 2, "channels": 1}])
@pytest.mark.parametrize("name", ["gone.png", "text.png", "cut.png"])
def test_a_bad_image_is_named_with_its_row(load, write, write_image, name, options):
    noise = np.random.default_rng(0).integers(256, size=(30, 30), dtype=np.uint8)
    write(write_image("a.png", noise).read_bytes()[:200], "cut.png")
    write("not an image", "text.png")
    error = load(f"image\na.png\n{name}\n", image(**options)).error
    assert "row 3 of train.csv: cannot read the image" in error and name in error


def test_a_large_set_is_kept_in_a_file_that_goes_away(load, write_image, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setenv("NNCLI_CACHE", str(tmp_path / "cache"))
    file = write_image("a.png", RGB[0])
    assert_allclose(load(file, image())("image"), RGB[:1] / 255)
    assert not list((tmp_path / "cache/arrays").iterdir())
    monkeypatch.setenv("NNCLI_CACHE", str(file))
    assert "cannot keep" in load(file, image()).error


def test_a_saved_encoder_resizes_other_images_to_its_shape(load, npz, write_image):
    encoder = load(npz(image=RGB), image()).dataset.encoders["image"]
    saved = encoder_from_state(json.loads(json.dumps(encoder.state())))
    data = load(write_image("a.png", 51), image(), preset={"image": saved})
    assert saved == encoder
    assert_allclose(data("image"), np.full((1, 2, 3, 3), 0.2))
