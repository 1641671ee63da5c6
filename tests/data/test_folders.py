"""These tests cover folders of images as sources."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

FIELDS = {"image": "image", "label": "category"}


@pytest.fixture
def pets(tmp_path, write_image, write):
    write_image("pets/dog/b.PNG", 153)
    write_image("pets/cat/young/a.png", 102)
    write_image("pets/cat/ odd.bmp", 51)
    for stray in ("LICENSE", "cat/Thumbs.db", "cat/._a.png", ".git/a.png", "__MACOSX/cat/a.png"):
        write("stray", f"pets/{stray}")
    return tmp_path / "pets"


def test_classes_are_the_first_folders_and_strays_are_ignored(load, pets):
    data = load(pets, FIELDS)
    assert (data.labels("label"), data("label").tolist()) == (["cat", "dog"], [0, 0, 1])
    assert_allclose(data("image")[:, 0, 0, 0], [0.2, 0.4, 0.6])


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("", ["cat/ odd.bmp", "cat/young/a.png", "dog/b.PNG"]),
        ("dog", ["b.PNG"]),
        ("dog/b.PNG", ["b.PNG"]),
        ("cat/**/*", [" odd.bmp", "young/a.png"]),
    ],
)
def test_predicting_on_a_folder_a_glob_or_a_file(load, pets, path, files):
    rows = load(pets, FIELDS).read(pets / path, ["image"], predicting=True, keep=["file"])
    assert rows.kept["file"].tolist() == files


def test_a_model_of_an_array_predicts_on_files(load, npz, pets):
    data = load(npz(x=np.zeros((1, 4, 4))), {"x": "image"})
    assert_allclose(data("x", data.read(pets / "dog", predicting=True)), np.full((1, 4, 4, 1), 0.6))


def test_links_are_followed_but_not_round_a_loop(load, pets):
    (pets / "wolf").symlink_to(pets / "dog")
    (pets / "cat/all").symlink_to(pets)
    assert load(pets, FIELDS)("label").tolist() == [0, 0, 1, 2]


def test_images_without_a_class(load, pets, write_image):
    assert "has no column `label`" in load(pets / "dog", FIELDS).error
    write_image("pets/loose.png")
    assert f"loose.png in {pets}: column `label` is blank" in load(pets, FIELDS).error


def test_a_folder_without_images(load, write):
    assert "holds no images" in load(write("a\n1\n", "tables/t.csv").parent, FIELDS).error


def test_splits_taken_for_classes_are_refused(load, write_image, tmp_path):
    write_image("all/train/cat/a.png")
    write_image("all/test/cat/a.png")
    assert "named like splits" in load(tmp_path / "all", FIELDS).error
