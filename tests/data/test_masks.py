"""A `mask` field keeps class ids, however they are stored, and predictions come back alike."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import nncli
from nncli.cli.main import app

CLASSES = np.array([[0, 0, 1, 2], [2, 1, 0, 0]], np.uint8)
COLOURS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)
PAIR = {"x": {"type": "image"}, "y": {"type": "mask"}}
# The picture's brightness gives its class away, so that the predictions are known.
READER = """
data:
  train: {x: images, y: masks}
  fields: {x: {type: image, size: [2, 4]}, y: {type: mask}}
model:
  logits: -(x * 255 / 100 - arange($y.classes))**2
outputs: {y: logits}
"""


def with_palette(ids, colours=COLOURS):
    image = Image.fromarray(ids)
    image.putpalette(colours.tobytes())
    return image


STORED = {
    "grey": (Image.fromarray, ["0", "1", "2"]),
    "levels": (lambda ids: Image.fromarray(ids * 120), ["0", "120", "240"]),
    "16 bits": (lambda ids: Image.fromarray(ids * np.uint16(1000)), ["0", "1000", "2000"]),
    "grey as RGB": (lambda ids: Image.fromarray(ids).convert("RGB"), ["0", "1", "2"]),
    "palette": (with_palette, ["0", "1", "2"]),
    "RGB": (lambda ids: Image.fromarray(COLOURS[ids]), ["#000000", "#008000", "#800000"]),
    "RGBA": (
        lambda ids: Image.fromarray(np.dstack([np.where(ids[..., None], COLOURS[ids], 9), ids])),
        ["#000000", "#008000", "#800000"],
    ),
}


@pytest.fixture
def pairs(load, write_image, tmp_path):
    """Write a picture for each mask, and load the two folders."""

    def pairs(*masks, fields=PAIR, **keys):
        for row, mask in enumerate(masks):
            size = mask.shape[:2] if isinstance(mask, np.ndarray) else mask.size[::-1]
            write_image(f"images/{row}.bmp", np.full(size, row, np.uint8))
            write_image(f"masks/{row}.png", mask)
        return load({"x": tmp_path / "images", "y": tmp_path / "masks"}, fields, **keys)

    return pairs


def masked(**options):
    return PAIR | {"y": {"type": "mask", **options}}


@pytest.mark.parametrize("form", STORED)
def test_ids_and_colours_become_the_same_classes(pairs, form):
    save, labels = STORED[form]
    loaded = pairs(save(CLASSES), save(np.zeros_like(CLASSES)))
    assert loaded.labels("y") == labels and loaded("y.known").all()
    np.testing.assert_array_equal(loaded("y"), [CLASSES, 0 * CLASSES])


@pytest.mark.parametrize("options", [{}, {"classes": 2}, {"classes": ["sky", "bird"]}])
def test_white_is_a_class_in_a_binary_mask(pairs, options):
    flags = CLASSES > 0
    loaded = pairs(flags * np.uint8(255), Image.fromarray(flags), fields=masked(**options))
    if isinstance(options.get("classes"), list):  # only their colours tell that 1 is 255
        assert "`classes` does not name" in loaded.error
        loaded = pairs(flags * np.uint8(255), flags * np.uint8(255), fields=masked(**options))
    np.testing.assert_array_equal(loaded("y"), [flags, flags])
    assert loaded("y.known").all()


def test_palettes_that_differ_between_files_go_by_colour(pairs):
    loaded = pairs(with_palette(CLASSES), with_palette(2 - CLASSES, COLOURS[::-1]))
    np.testing.assert_array_equal(loaded("y"), [CLASSES, CLASSES])


def test_new_masks_may_be_stored_in_another_way(pairs, write_image, tmp_path):
    loaded = pairs(with_palette(CLASSES))
    forms = CLASSES, COLOURS[CLASSES], with_palette(2 - CLASSES, COLOURS[::-1])
    for row, form in enumerate(forms):
        write_image(f"new/y/{row}.png", form)
    rows = loaded.read(tmp_path / "new", ["y"])
    np.testing.assert_array_equal(loaded("y", rows), [CLASSES] * 3)


@pytest.mark.parametrize(
    ("ids", "options", "labels", "known"),
    [
        ([0, 1, 2, 255], {}, ["0", "1", "2"], [1, 1, 1, 0]),
        ([0, 1, 2, 255], {"ignore": []}, ["0", "1", "2", "255"], [1, 1, 1, 1]),
        ([0, 128, 0, 255], {}, ["0", "128", "255"], [1, 1, 1, 1]),
        ([0, 2, 0, 255], {"classes": 3}, ["0", "1", "2"], [1, 1, 1, 0]),
        ([1, 2, 3, 3], {"classes": ["pet", "other"], "ignore": 3}, ["pet", "other"], [1, 1, 0, 0]),
        ([7, 8, 7, 255], {"classes": {"walk": 8, "road": 7}}, ["walk", "road"], [1, 1, 1, 0]),
        ([-100, 0, 1, -1], {}, ["0", "1"], [0, 1, 1, 0]),
    ],
)
def test_which_ids_are_ignored(load, npz, ids, options, labels, known):
    loaded = load(npz(y=np.array([[ids]])), {"y": {"type": "mask", **options}})
    assert loaded.labels("y") == labels
    np.testing.assert_array_equal(loaded("y.known"), [[known]])


def test_a_mask_and_its_picture_are_stretched_alike(pairs, write_image):
    mask = np.random.default_rng(0).choice([0, 2], (7, 23)).astype(np.uint8)
    picture = np.tile(np.arange(23, dtype=np.uint8) * 11, (7, 1))
    pairs(mask)
    write_image("images/0.bmp", picture)
    loaded = pairs(fields=PAIR | {"x": {"type": "image", "size": 5}})
    wanted = Image.fromarray(mask).resize((5, 5), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(loaded("y")[0] * 2, wanted)
    wanted = Image.fromarray(picture).resize((5, 5), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(loaded("x")[0, ..., 0] * 255, wanted)


def test_smoothed_edges_need_a_threshold(pairs):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert "as if their edges were smoothed" in pairs(ramp).error
    np.testing.assert_array_equal(pairs(fields=masked(threshold=128))("y")[0], ramp >= 128)


def test_errors_name_the_row_and_column(pairs, write_image, tmp_path):
    error = pairs(CLASSES, CLASSES * 2, fields=masked(classes=[0, 1, 2])).error
    assert "1.bmp in" in error and "the mask in column `y` holds `4`" in error
    write_image("masks/1.png", CLASSES.T.copy())
    assert "column `y` is [4, 2], but its picture is [2, 4]" in pairs().error
    write_image("masks/1.png", CLASSES, format="JPEG")
    assert "1.png is a JPEG" in pairs().error
    (tmp_path / "masks/1.png").unlink()
    assert "1.bmp in" in pairs().error and "column `y` is blank" in pairs().error
    assert len(pairs(blanks="drop")("y")) == 1
    assert pairs(blanks="mask")("y.known").sum((1, 2)).tolist() == [8, 0]


@pytest.mark.parametrize(
    ("picture", "mask", "source"),
    [
        ("a/{}.bmp", "b/{}.png", {"x": "a", "y": "b"}),
        ("a/s/img_{}_left.png", "b/s/mask_{}_ids.png", {"x": "a", "y": "b"}),
        ("a/{}.png", "a/{}_mask.png", {"x": "a/*.png", "y": "a/*_mask.png"}),
        ("set/X/{}.png", "set/ys/{}.png", "set"),
        ("a/{}.png", "b/other{}.png", "t.csv"),
    ],
)
def test_pictures_find_their_masks(load, write, write_image, tmp_path, picture, mask, source):
    numbers = [1, 10, 2]  # as names, `1_mask` sorts after `10_mask`
    for number in numbers:
        write_image(picture.format(number), number)
        write_image(mask.format(number), number)
    write("x,y\n" + "".join(f"{picture},{mask}\n".format(x, x) for x in numbers))
    is_one = isinstance(source, str)
    loaded = load(
        tmp_path / source if is_one else {k: tmp_path / x for k, x in source.items()}, PAIR
    )
    ids = np.array(loaded.labels("y"), int)[loaded("y")]
    np.testing.assert_allclose(loaded("x")[..., 0] * 255, ids)
    assert len(ids) == 3


def test_names_that_differ_in_their_numbers_are_no_pair(load, write_image, tmp_path):
    for number in (1, 2):
        write_image(f"a/10{number}.png")
        write_image(f"b/20{number}.png")
    assert (
        "no image has its partner" in load({"x": tmp_path / "a", "y": tmp_path / "b"}, PAIR).error
    )


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("form", ["levels", "16 bits", "palette", "RGB"])
def test_predictions_are_stored_as_the_masks_were(project, write_image, form):
    save, large = STORED[form][0], CLASSES.repeat(3, 0).repeat(2, 1)
    write_image("images/a.png", CLASSES * 100)
    write_image("masks/a.png", save(CLASSES))
    write_image("new/a.png", CLASSES * 100)
    write_image("new/a.bmp", CLASSES[::-1] * 100)
    write_image("new/inner/b.png", large * 100)
    run = project.train(READER).folder
    assert predict(run, "new", "--out", "out", "--keep", "file").exit_code == 0
    wanted = {"a.bmp": CLASSES[::-1], "a.png": CLASSES, "inner/b.png": large}
    table = ["file,y", "a.bmp,y/a.png", "a.png,y/a-1.png", "inner/b.png,y/inner/b.png"]
    assert Path("out/predictions.csv").read_text().split() == table
    for source, file in (line.split(",") for line in table[1:]):
        with Image.open(Path("out", file)) as found:
            expected = save(np.ascontiguousarray(wanted[source]))
            assert found.mode == expected.mode
            np.testing.assert_array_equal(found, expected)
            np.testing.assert_array_equal(found.convert("RGB"), expected.convert("RGB"))


def test_predictions_replace_nothing(project, write_image):
    write_image("images/a.png", CLASSES * 100)
    before = write_image("masks/a.png", CLASSES).read_bytes()
    run = project.train(READER).folder
    for folder, cause in {
        "masks": "overwrite",
        "masks/new": "would be read",
        ".": "exists",
    }.items():
        result = predict(run, "images", "--out", folder)
        assert result.exit_code == 1 and cause in result.output
    assert "name a new folder" in predict(run, "images").output
    assert [x.read_bytes() for x in Path("masks").iterdir()] == [before]
    assert predict(run, "images", "--out", "all.npz", "--probabilities").exit_code == 0
    with np.load("all.npz") as arrays:
        np.testing.assert_array_equal(arrays["y"], [CLASSES])
        np.testing.assert_array_equal(arrays["y_probability_2"] > 0.5, [CLASSES == 2])


@pytest.mark.parametrize(
    "layer", ["random_flip", "random_crop, padding: 2", "random_resized_crop, scale: [0.3, 1]"]
)
def test_a_mask_moves_with_its_picture(project, layer):
    """Class 0 is in no mask, so a pixel that padding has added must not count."""
    ids = np.random.default_rng(0).choice([1, 3], (16, 2, 2)).repeat(4, 1).repeat(4, 2)
    project.data(x=(ids * 80).astype(np.uint8), y=ids)
    recipe = f"""
    data: {{train: data.npz, fields: {{x: {{type: image}}, y: {{type: mask, classes: 4}}}}}}
    model:
      moved: {{type: {layer}, with: y}}
      scale: {{type: param, init: 1}}
      logits: -scale * (moved * 255 / 80 - [-9, 1, -9, 3])**2
    outputs: {{y: logits}}
    metrics: {{strangers: y == 0 or y == 2, counted: y.known}}
    train: {{steps: 1, batch: all}}
    """
    scores = project.train(recipe).summary["metrics"]["train"]
    assert scores["strangers"] == 0 and scores["y.accuracy"] > (
        0.97 if "resized" in layer else 0.999
    )
    assert (scores["counted"] < 1) == ("padding" in layer)
    (error,) = project.errors(recipe.replace(", with: y", ""))
    assert "`moved` moves `x`, but not its mask `y`" in error.message


def test_the_report_shows_pictures(project, write_image):
    write_image("images/a.png", CLASSES * 100)
    write_image("masks/a.png", with_palette(CLASSES))
    run = project.train(READER, html=True)
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 3 + 3  # the picture, two masks, and the classes' colours
    assert nncli.load(run.folder).evaluate()["y.iou"] == 1
