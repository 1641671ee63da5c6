"""`generate --rows` draws samples, and writes them in the data's columns and units."""

import csv
import errno
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from nncli import api, load
from nncli.api.generating import sample
from nncli.diagnostics import NncliError
from nncli.storage.png import png_bytes
from tests.helpers import shrink_blocks

RECIPE = """
data:
  train: data.npz
  fields:
    point: {type: number, columns: [x, y], normalize: standard}
    kind: {type: category}
    size: {type: number}
    photo: {type: image}
model:
  noise: random_normal([2])
  hidden: {type: dense, units: 40, activation: tanh}
  made: {type: dense, units: 2}
loss: mse(made, point)
samples: {point: made}
train: {steps: 1}
engine: numpy
"""
X, Y = np.arange(12.0) * 3 + 100, np.arange(12.0) % 4
PHOTOS = np.random.default_rng(0).integers(0, 256, (12, 3, 5, 3), np.uint8)


@pytest.fixture
def run(project):
    project.data(x=X, y=Y, kind=["a", "=b+1", "c"] * 4, size=np.arange(12.0), photo=PHOTOS)
    return project.train(RECIPE, out="run").folder


def only(**samples):
    return ["--set", "samples.point=null", *(f"--set=samples.{k}={x}" for k, x in samples.items())]


def drawn(run, rows, *sets, **options):
    return sample(run, rows, api.Overrides(sets), **options)


def test_samples_need_no_data_and_come_in_its_columns_and_units(nncli, run):
    Path("data.npz").unlink()
    text = nncli("generate", run, "--rows", 4000, *only(point="noise", raw="noise")).stdout
    table = pd.read_csv(io.StringIO(text))
    assert list(table) == ["x", "y", "raw_0", "raw_1"] and len(table) == 4000
    np.testing.assert_allclose(table.x, X.mean() + X.std() * table.raw_0, rtol=1e-6)
    np.testing.assert_allclose(table.y, Y.mean() + Y.std() * table.raw_1, atol=1e-6)
    assert abs(table.raw_0.mean()) < 0.06 and abs(table.raw_0.std() - 1) < 0.05
    assert len(table.drop_duplicates()) == 4000


@pytest.mark.parametrize("engine", ["numpy", pytest.param("fused", marks=pytest.mark.extended)])
def test_a_sample_depends_only_on_the_seed_and_its_number(run, engine):
    most = drawn(run, 2500, f"engine={engine}", seed=3)["x"]
    for rows, threads in ((1, 1), (9, 2), (1030, 2)):
        some = drawn(run, rows, f"engine={engine}", f"parallel.threads={threads}", seed=3)["x"]
        assert np.array_equal(some, most[:rows])
    assert not set(drawn(run, 9, seed=4)["x"]) & set(most)


def test_many_samples_go_through_a_file(nncli, run, monkeypatch):
    arguments = (
        "generate",
        run,
        "--rows",
        70,
        "--set",
        "samples.index=kind + size",
        "--given=size=2",
    )
    expected = nncli(*arguments).stdout
    shrink_blocks(monkeypatch)
    assert nncli(*arguments).stdout == expected
    nncli(*arguments, "--out", "many.parquet")
    assert pd.read_parquet("many.parquet")["index"].tolist() == ([2, 3, 4] * 24)[:70]


def test_conditions_are_taken_in_turn(project, run):
    sets = "samples.point=null", "samples.both=10 * kind + size"  # the labels sort as =b+1, a, c
    table = drawn(run, 7, *sets, given={"size": ["1", "2"]})
    assert table["kind"].tolist() == ["=b+1", "=b+1", "a", "a", "c", "c", "=b+1"]
    assert table["both"].tolist() == [1, 2, 11, 12, 21, 22, 1]
    assert drawn(run, 2, *sets, given={"size": [5], "kind": ["c"]})["both"].tolist() == [25, 25]
    file = project.data("some.npz", kind=["c", "a"], size=[3.0, 4.0])
    assert drawn(run, 3, *sets, data=file)["both"].tolist() == [23, 14, 23]


def test_a_caller_in_python_gives_a_value_or_several(run):
    loaded = load(run, settings={"samples.both": "10 * kind + size"})
    frame = pd.DataFrame({"kind": ["a"], "size": [3]})
    assert loaded.sample(2, data=frame)["both"].tolist() == [13, 13]
    table = loaded.sample(3, seed=1, given={"kind": "c", "size": np.arange(2)})
    assert table["both"].tolist() == [20, 21, 20]
    assert np.array_equal(table["x"], drawn(run, 3, seed=1)["x"])


def test_a_class_is_drawn_from_logits(run):
    labels = drawn(run, 5000, 'samples.kind="log([0.1, 0.2, 0.7])"')["kind"]
    shares = [np.mean(labels == label) for label in ("=b+1", "a", "c")]
    np.testing.assert_allclose(shares, [0.1, 0.2, 0.7], atol=0.025)


@pytest.mark.parametrize("options", [{}, {"normalize": "robust", "flags": True}])
def test_encoded_rows_decode_to_their_cells(project, options):
    cells = {
        "weight": ["1.5", "" if options else "4", "-20", "7", "3"],
        "day": ["2021-03-04", "1999-12-31", "2024-02-29", "2020-01-01", "2022-06-07"],
        "colour": ["red", "blue", "red", "green", "blue"],
        "price": ["1", "10", "1000", "5", "7"],
    }
    pd.DataFrame(cells).to_csv("rows.csv", index=False)
    fields = {
        "row": {"type": "features", **options},
        "price": {"type": "number", "log": True, "normalize": "minmax"},
    }
    recipe = {
        "data": {"train": "rows.csv", "fields": fields},
        "model": {"unused": {"type": "dense", "units": 1}},
        "loss": "unused**2",
        "samples": {"row": "row", "price": "price"},
        "train": {"steps": 1},
    }
    table = drawn(project.train(recipe, html=True).folder, 5, data=Path("rows.csv"))
    for name in ("day", "colour"):
        assert table[name].astype(str).tolist() == cells[name] == table[f"{name}_actual"].tolist()
    for name in ("weight", "price"):
        np.testing.assert_allclose(table[name], [float(x or "nan") for x in cells[name]], 1e-4)


def test_pictures_go_into_a_new_folder(nncli, run):
    arguments = "generate", run, "--rows", 3, "--data", "data.npz", "--out", "a/b"
    nncli(*arguments, *only(photo="photo", index="kind"))
    rows = list(csv.DictReader(Path("a/b/samples.csv").read_text().splitlines()))
    assert [row["kind"] for row in rows] == ["a", "'=b+1", "c"]
    assert np.array_equal([Image.open(f"a/b/{row['photo']}") for row in rows], PHOTOS[:3])
    before = {path: path.read_bytes() for path in Path("a/b").iterdir()}
    assert "exists" in nncli(*arguments, *only(photo="1 - photo"), status=1).output
    assert {path: path.read_bytes() for path in Path("a/b").iterdir()} == before


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_gets_all_its_pictures_or_none(nncli, run, monkeypatch, exists):
    written = []

    def until_full(pixels, palette):
        written.append(pixels)
        if len(written) == 3:
            raise OSError(errno.ENOSPC, "No space left")
        return png_bytes(pixels, palette)

    monkeypatch.setattr("nncli.storage.picture_files.png_bytes", until_full)
    if exists:
        Path("out").mkdir()
    before = {path: path.stat().st_ino for path in Path().rglob("*")}
    arguments = "generate", run, "--rows", 4, "--out", "out", *only(a="ones([2, 2, 1])")
    assert "No space left" in nncli(*arguments, status=1).output
    assert set(Path().rglob("*")) == before.keys()
    nncli(*arguments)
    assert sorted(x.name for x in Path("out").iterdir()) == [f"00000{n}.png" for n in range(4)]
    assert {path: path.stat().st_ino for path in before} == before  # it may be a mount point


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ({"point": "made + kind"}, "generate new --rows 10"),
        ({"photo": "random_uniform([45])"}, "generate new --rows 100 --out samples"),
        ({"point": "made + size"}, "evaluate new"),
    ],
)
def test_train_suggests_samples_that_need_no_data(nncli, run, samples, words):
    result = nncli("train", run / "recipe.yaml", "--out=new", *only(**samples))
    assert result.stdout.splitlines()[-1] == f"Next: nncli {words}"
    nncli(*words.split())


def test_a_field_of_numbers_is_shaded_by_its_training_range(nncli, run):
    Path("out").mkdir()
    shades = only(point="reshape(zeros([2]), [1, 2, 1])", other="ones([2, 2, 3]) / 5")
    nncli("generate", run, "--rows", 1, "--out", "out", *shades)
    expected = np.rint(255 * np.array([[X.mean(), Y.mean()]]) / X.max())
    assert np.array_equal(Image.open("out/point/000000.png"), expected)
    assert np.array_equal(Image.open("out/other/000000.png"), np.full((2, 2, 3), 51))


def test_without_samples_the_outputs_that_need_no_data_are_drawn(run):
    outputs = "outputs={point: made, raw: noise, twice: 2 * size}"
    table = drawn(run, 3, "samples=null", outputs)
    assert list(table) == ["x", "y", "raw"]
    assert np.array_equal(table["x"], drawn(run, 3)["x"])
    with pytest.raises(NncliError, match="`twice` reads the field `size`"):
        drawn(run, 3, "samples=null", "outputs={twice: 2 * size, index: kind}")


@pytest.mark.extended
def test_an_ensemble_draws_from_its_first_member(project, run):
    folds = project.train(RECIPE, "data.split.folds=2", "parallel.workers=1", html=True).folder
    found = drawn(folds, 3, "samples={raw: hidden.bias, point: null}")["raw"][0]
    tensors = Path(folds, "model.safetensors").read_bytes()
    assert found.tobytes() in tensors and "<h2>Samples" in (folds / "report.html").read_text()


@pytest.mark.extended
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--rows=2", *only(a="size")], 1, "`a` reads the field `size`, so it needs data"),
        (["--rows=2", *only(a="kind"), "--given=kind=d"], 1, "is not among the classes"),
        (["--rows=2", *only(a="kind"), "--given=knid=a"], 1, "did you mean `kind`?"),
        (["--rows=2", "--data=data.npz"], 1, "the samples read no field"),
        (["--rows=99", *only(a="sqrt(noise)"), "--out=out.csv"], 1, "a NaN or an infinity for `a`"),
        (["--rows=2", *only(kind="log([-1, 1, 1] + 0 * noise[0]) + 0")], 1, "a NaN or an unknown"),
        (["--rows=2", *only(point="hidden")], 1, "[40] does not fit `point`"),
        (["--rows=2", *only()], 1, "no output that draws random numbers"),
        (["--rows=2", "--out=out"], 1, "no sample is a picture"),
        (["--rows=2", "--out=data.npz"], 1, "would overwrite"),
        (["--rows=2", "--seed=-1"], 1, "the seed cannot be -1"),
        (["--rows=2", "--temperature=0"], 2, "not for --rows"),
        (["--given=kind=a"], 2, "add --rows"),
        ([], 1, "`--rows N` draws samples"),
    ],
)
def test_mistakes_are_named_and_write_nothing(nncli, run, arguments, status, message):
    assert message in " ".join(nncli("generate", run, *arguments, status=status).output.split())
    assert not list(Path().glob("out*"))


@pytest.mark.extended
def test_the_report_shows_pictures_points_and_tables(project, run):
    sets = 'samples.photo="random_uniform([3, 5, 3])"', "samples.index=kind"
    page = (project.train(RECIPE, *sets, html=True).folder / "report.html").read_text()
    section = page.split("<h2>Samples</h2>")[1].split("<h2>")[0]
    assert section.count("<circle") == 60 + 12 and section.count("<img") == 60 + 6
    assert section.count("<div>=b+1</div>") == 20 and '<th class="n">index</th>' in section
