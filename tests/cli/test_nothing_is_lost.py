"""These tests check that no command replaces an input or other file, even if a write fails."""

import csv
import errno
import io
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import nncli as library
from nncli.storage.atomic_files import open_output

RECIPE = """\
data:
  train: parts/**/*.csv
  test: test.csv
  fields: {x: {type: number}, y: {type: number}}
model: {w: {type: param, init: 2}}
outputs: {y: w * x}
train: {epochs: 2, stages: {one: {}, two: {data: {train: later.csv}}}}
"""
ROWS = "x,y,y_actual,h_0\n1,2,a,c\n2,4,b,d\n"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name in ("parts/a.csv", "elsewhere.csv", "test.csv", "later.csv", "new/1.csv", "new.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(ROWS)
    (folder / "parts/b.csv").symlink_to(folder / "elsewhere.csv")
    (folder / "soft.csv").symlink_to("test.csv")
    (folder / "hard.csv").hardlink_to(folder / "later.csv")
    (folder / "net.yaml").write_text(RECIPE)
    (folder / "notes.txt").write_text("mine")
    library.train(folder / "net.yaml", folder / "run")
    return folder


@pytest.fixture
def trained(nncli, original, monkeypatch):
    monkeypatch.chdir(original)


@pytest.fixture
def copied(nncli, original):
    shutil.copytree(original, ".", symlinks=True, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "out",
    [
        "parts/a.csv",
        "elsewhere.csv",
        "test.csv",
        "later.csv",
        "soft.csv",
        "hard.csv",
        "new/1.csv",
        "new/../test.csv",
        "parts/new.csv",
        "parts/deep/er/new.csv",
        "new/2.csv",
    ],
)
def test_a_result_neither_replaces_nor_joins_the_data(nncli, trained, out):
    before = contents()
    options = ["--out", out, "--set", "data.test=null"]
    assert out in nncli("predict", "run", "new/*.csv", *options, status=1).stderr
    assert out in nncli("generate", "run", "--data", "new/*.csv", *options, status=1).stderr
    assert contents() == before


@pytest.mark.parametrize(
    "out", ["net.yaml", "notes.txt", "test.csv", "run/model.safetensors", "run/best.safetensors"]
)
def test_an_export_replaces_no_other_kind_of_file(nncli, trained, out):
    before = contents()
    assert out in nncli("export", "run", "--onnx", out, status=1).stderr
    assert contents() == before


def test_earlier_results_are_replaced(nncli, trained):
    for _ in range(2):
        for out in ("out.csv", "run/out.csv", "parts/out.npz", "parts/../test2.csv"):
            nncli("predict", "run", "new.csv", "--out", out)
        nncli("export", "run", "--onnx", "model.onnx")
    assert Path("out.csv").read_text().splitlines()[0] == "y"


def test_the_training_file_of_a_moved_project_is_kept(nncli, recipe):
    nncli("train", recipe, "--out", "run", "--set", "train.epochs=1")
    Path("moved").mkdir()
    before = Path("rows.csv").rename("moved/rows.csv").read_bytes()
    Path("new.csv").write_bytes(before)
    nncli("predict", "run", "new.csv", "--out", "moved/rows.csv", status=1)
    assert Path("moved/rows.csv").read_bytes() == before


@pytest.mark.parametrize("out", ["old.csv", "old.parquet", "old.npz", "old.onnx"])
def test_a_failed_write_leaves_the_old_file(nncli, copied, monkeypatch, out):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path(out).write_text("old")
    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    command = (
        ["export", "run", "--onnx"] if "onnx" in out else ["predict", "run", "new.csv", "--out"]
    )
    assert "No space left" in nncli(*command, out, status=1).stderr
    assert contents() == before


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with open_output(link) as file:
        file.write(b"new")
        assert real.read_text() == "old"
    assert link.is_symlink() and real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_a_pipe_and_stdout_are_written_in_place(tmp_path, capfd):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_output(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"
    os.write(1, b"first, ")
    with open_output(Path("/dev/stdout")) as file:
        file.write(b"second")
    assert capfd.readouterr().out == "first, second"


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize(
    "names",
    [
        "report.html",
        "best.safetensors",
        "summary.json",
        "recipe.yaml",
        "metrics.jsonl",
        "model.safetensors",
        "checkpoint.safetensors",
        "metrics.jsonl+recipe.yaml",
    ],
)
def test_training_keeps_a_strangers_files(nncli, recipe, names, resume):
    Path("mine").mkdir()
    for name in names.split("+"):
        Path("mine", name).write_text('{"step": 1, "epoch": 1, "loss": 0.5}\n')
    before = contents()
    error = nncli("train", recipe, "--out", "mine", *resume, status=1).stderr
    assert any(name in error for name in names.split("+"))
    assert contents() == before


@pytest.mark.parametrize("name", ["report.html", "summary.json", "metrics.jsonl"])
def test_resuming_keeps_a_file_that_was_put_into_the_run(nncli, copied, name):
    Path("run", name).write_text("mine\n")
    before = contents()
    assert name in nncli("train", "net.yaml", "--out", "run", "--resume", status=1).stderr
    assert contents() == before


@pytest.mark.parametrize("has_hash", [False, True])
@pytest.mark.parametrize("edit", ["", "seed: 5"])
def test_resuming_rewrites_the_runs_recipe_unless_it_was_edited(nncli, copied, edit, has_hash):
    path = Path("run/recipe.yaml")
    if not has_hash:
        path.write_text(path.read_text().partition("# Written by nncli")[0])
    path.write_text(text := path.read_text().replace("seed: 0", edit or "seed: 0"))
    nncli("train", "net.yaml", "--out", "run", "--resume", "--set", "train.stages.two.epochs=7")
    assert path.read_text() == text if edit else "epochs: 7" in path.read_text()


@pytest.mark.parametrize("length", [0, 1, 12, 60, -30])
def test_a_run_killed_before_its_first_checkpoint_starts_again(nncli, copied, length):
    model = Path("run/model.safetensors")
    wanted = library.load("run").predict({"x": [1.0]})["y"]
    for path in (model, *map(model.with_name, ["checkpoint.safetensors", "summary.json"])):
        path.unlink()
    log = Path("run/metrics.jsonl")
    log.write_bytes(log.read_bytes()[:length])
    nncli("train", "net.yaml", "--out", "run", "--resume")
    assert library.load("run").predict({"x": [1.0]})["y"] == wanted


def test_every_kept_column_has_a_name_of_its_own(nncli, trained):
    def first_row(*options):
        text = nncli("predict", "run", "new.csv", *options).stdout
        return next(csv.DictReader(io.StringIO(text)))

    for order in (["y", "y_actual"], ["y_actual", "y"]):
        row = first_row("--keep", order[0], "--keep", order[1])
        assert (len(row), row["y_actual"], row["y_actual_actual"]) == (3, "a", "2")
    row = first_row("--keep", "h_0", "--output", "h=x * ones(2)")
    assert row == {"h_0_actual": "c", "h_0": "1.0", "h_1": "1.0"}
    outputs = ["--output", "h=x * ones(2)", "--output", "h_1=x"]
    assert "named `h_1`" in nncli("predict", "run", "new.csv", *outputs, status=1).stderr


def test_an_output_cannot_take_the_name_of_a_probability(nncli, run):
    sets = ["--set", "outputs.label_probability=sum(logits)"]
    assert "`label_probability`" in nncli("predict", run, "rows.csv", *sets, status=1).stderr


def test_predicting_keeps_the_edits_of_a_private_map(project, monkeypatch):
    project.data(x=np.ones((2, 512)))
    recipe = "data: {train: data.npz, fields: {x: number}}\nmodel: {s: sum(x)}\noutputs: {s: s}"
    run = library.load(project.train(recipe).folder)
    monkeypatch.setattr("nncli.sources.large.array.WINDOW_BYTES", 1)
    np.save("x.npy", np.zeros((8, 512), np.float32))
    edited = np.load("x.npy", mmap_mode="c")
    edited[:] = 1
    assert run.predict(edited)["s"].tolist() == [512] * 8
    assert edited.all()


def test_a_result_does_not_replace_the_data_of_a_loaded_run(nncli, copied):
    Path("tuning.csv").write_text("x,y\n3,6\n4,8\n")
    Path("tuned.yaml").write_text(
        "data: {train: tuning.csv, fields: {x: {type: number}, y: {type: number}}}\n"
        "model: {w: {type: param, init: 2}}\noutputs: {y: w * x}\nload: first\ntrain: {epochs: 1}"
    )
    library.train("net.yaml", "first")
    nncli("train", "tuned.yaml", "--out", "tuned")
    before = contents()
    refused = nncli("predict", "tuned", "new.csv", "--out", "later.csv", status=1)
    assert "a loaded run's `train` data" in refused.stderr
    assert contents() == before
