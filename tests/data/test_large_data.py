"""Data that lies in files gives the same models, scores and messages as data in memory."""

import csv
import gzip
import io
import json
import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from nncli import api
from nncli.cli import progress
from nncli.data import batches, read_ahead
from nncli.data.batches import BatchOrder
from nncli.data.text import documents
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.sources import large
from nncli.sources.columns import dictionary
from nncli.sources.formats import delimited
from nncli.sources.progress import activity
from nncli.storage.result_files import writer_for
from tests.helpers import shrink_blocks
from tests.tiny_tokenizers import tokenizer_source

pytestmark = pytest.mark.extended

ROWS = 160
slow = pytest.mark.slow


def records():
    random = np.random.default_rng(0)
    found = [
        {
            "id": f"row-{number}",
            "a": round(random.normal(), 6) if number > 30 else number,
            "b": int(random.integers(100)) if number % 50 < 49 else None,
            "price": f"${random.integers(1000, 9000):,}.50",
            "at": f"2024-03-{number % 28 + 1:02} 10:{number % 60:02}:07.{number:03}",
            "shop": f"s{random.integers(12)}",
            "note": " ".join(random.choice(["good", 'a "b"', "x,\ny", "bad"], 6)),
            "y": str(random.choice(["no", "yes"])),
        }
        for number in range(ROWS - 10)
    ]
    return found + found[40:50]  # copies, which a split keeps together


def write_table(name):
    """Write the records in the format of `name`, and return the source to name in a recipe."""
    rows, path = records(), Path(name)
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=70)
    elif name == "hive":
        pyarrow.parquet.write_to_dataset(pa.Table.from_pylist(rows), path, ["shop"])
    elif "*" in name:
        for part in range(4):
            lines = (json.dumps(row) + "\n" for row in rows[40 * part : 40 * part + 40])
            Path(name.replace("*", str(part))).write_text("\n".join(lines))
    else:
        writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        content = text.getvalue().encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def table_recipe(source, **data):
    fields = {
        "x": {"type": "features", "exclude": ["id"], "normalize": "robust", "flags": True},
        "note": {"type": "tokens"},
        "y": {"type": "category"},
    }
    return {
        "data": {"train": source, "split": {"valid": 0.3, "test": 0.2}, "fields": fields} | data,
        "model": {
            "words": {"type": "embedding", "from": "note", "units": 2},
            "both": "concat(x, sum(words, axis=0))",
            "logits": {"type": "dense", "units": 2},
        },
        "outputs": {"y": "logits"},
        "train": {"epochs": 2, "batch": 8},
        "engine": "numpy",
    }


@pytest.fixture
def both_ways(project, monkeypatch):
    """Call a function with the data in memory and then in files, and compare its results."""

    def both_ways(function, rows=20):
        monkeypatch.setenv("NNCLI_CACHE", str(project.folder / "cache"))
        expected = function("memory")
        assert not Path("cache/data").exists()
        shrink_blocks(monkeypatch, rows)
        monkeypatch.setattr(dictionary, "MOST_DISTINCT", 4 * rows)
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2048)
        monkeypatch.setattr(read_ahead, "BLOCK_BYTES", 8192)
        np.testing.assert_equal(function("disk"), expected)
        assert list(Path("cache/data").iterdir())

    return both_ways


def results(project, recipe, out, data=None, keep=(), **options):
    run = project.train(recipe, out=out, html=True)
    found = [(run.folder / "model.safetensors").read_bytes(), run.summary["metrics"]]
    found += [[x.message for x in run.events if hasattr(x, "severity")]]
    found += [api.evaluate(run.folder)["metrics"]]
    columns = api.predict(run.folder, data, split=None if data else "valid", keep=keep, **options)
    writer_for(result := Path(f"{out}.csv"))(columns)
    return [*found, result.read_bytes()]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", {}),
        pytest.param("t.parquet", {"split": {"folds": 2, "test": 0.2}}),
        pytest.param("t-*.jsonl", {"order": "at"}, marks=slow),
        pytest.param("t.csv.gz", {"group": "shop", "missing": [7]}, marks=slow),
        pytest.param("hive", {"split": {"folds": 2, "by": "order"}}, marks=slow),
    ],
)
def test_a_table(project, both_ways, name, data):
    recipe, given = table_recipe(write_table(name), **data), None if data else Path(name)
    both_ways(lambda out: results(project, recipe, out, given, ["id", "note", "a"]), rows=40)


@slow
def test_a_draft_with_its_intervals_on_workers(project, both_ways):
    def drafted(out):
        options = api.InitOptions("a", exclude=["id", "note"])
        text = api.init(Path("t.parquet"), options, out=Path(f"{out}.yaml")).text
        short = re.sub(r"folds: \d+", "folds: 2", re.sub(r"epochs: \d+", "epochs: 1", text))
        recipe = short + "parallel: {workers: 2}\nengine: numpy\n"
        return text, results(project, recipe, out, Path("t.parquet"), interval=0.8)

    write_table("t.parquet")
    both_ways(drafted, rows=40)


@slow
def test_workers_read_their_own_shards(project, both_ways):
    recipe = table_recipe(write_table("t.csv")) | {"parallel": {"workers": 2}}
    both_ways(lambda out: results(project, recipe, out), rows=40)


@pytest.mark.parametrize("split", [{"valid": 0.2, "look_back": True}, {"valid": 60, "train": 200}])
def test_running_text(project, both_ways, split):
    letters = np.random.default_rng(0).choice(list("abc é\n"), 400)
    Path("t.txt").write_text("".join(letters), encoding="utf-8")
    field = {"type": "category", "column": "char", "window": 4}
    recipe = {
        "data": {
            "train": "t.txt",
            "split": split,
            "fields": {"x": field, "y": field | {"offset": 1}},
        },
        "model": {"logits": {"type": "embedding", "units": 6}},
        "outputs": {"y": "logits"},
        "train": {"epochs": 2, "batch": 32},
        "engine": "numpy",
    }
    both_ways(lambda out: results(project, recipe, out, Path("t.txt"), ["char"]), rows=40)


def write_series(rows, sites):
    """Write hourly readings of interleaved sites, which lack four days before their middle row."""
    hours = np.arange(rows := rows // sites).repeat(sites)
    loads = np.sin(hours * np.pi / 12) + np.random.default_rng(0).normal(size=len(hours))
    at = np.datetime64("2024-01-01T00:00:00") + (hours + 96 * (hours >= rows // 2)) * 3600
    columns = {"at": at, "site": np.tile(np.arange(sites), rows), "load": loads}
    pyarrow.parquet.write_table(pa.table(columns), path := Path("series.parquet"))
    return path, api.InitOptions("load", time="at", group="site", horizon=2)


def test_a_forecaster_of_series_with_gaps(project, both_ways, monkeypatch):
    def drafted(out):
        text = api.init(path, options, out=Path(f"{out}.yaml")).text
        run = project.train(text, "train.steps=3", "engine=numpy", out=out)
        assert any("cross a gap" in getattr(each, "message", "") for each in run.events)
        return text, run.tensors, api.forecast(run.folder, path)

    monkeypatch.delattr(large.array, "_on_whole")
    path, options = write_series(900, 2)
    both_ways(drafted, rows=200)


def test_a_glob_of_arrays(load, tmp_path, small_blocks):
    whole = np.arange(300).reshape(100, 3)
    np.save(tmp_path / "x-0.npy", whole[:70].astype("u1"))
    np.save(tmp_path / "x-1.npy", whole[70:].astype("f4"))
    source = {"x": tmp_path / "x-*.npy"}
    np.testing.assert_array_equal(load(source, {"x": "number"})("x"), whole)
    np.save(tmp_path / "x-2.npy", np.array([[1, np.inf, 3]]))
    assert "row 0 (counting from 0) of x-2.npy" in load(source, {"x": "number"}).error
    np.save(tmp_path / "x-2.npy", np.zeros((5, 2)))
    assert "rows of x-2.npy are float64 [2]" in load(source, {"x": "number"}).error


def test_a_cached_table_is_reused_until_it_or_an_option_changes(
    load, write, small_blocks, monkeypatch
):
    content = "x;y\n" + "".join(f"1,{number:03};a\n" for number in range(100))
    path, fields, times = write(content), {"x": "number"}, (0, 0)
    os.utime(path, times)
    assert load(path, fields, decimal=",")("x")[5] == 1.005
    assert load(path, fields, decimal=".")("x")[5] == 1005
    os.utime(write(content.replace("1,005", "2,005")), times)
    assert load(path, fields, decimal=",")("x")[5] == 2.005
    monkeypatch.delattr(delimited, "read_delimited")
    assert load(path, fields | {"y": "category"}, decimal=",")("x")[5] == 2.005


def test_a_bad_cell_of_a_varied_column_is_named(load, small_blocks, monkeypatch):
    monkeypatch.setattr(dictionary, "MOST_DISTINCT", 10)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    content = "x,y\n" + "".join(f"{number} kg,a\n" for number in range(200))
    fields = {"x": "number", "y": "category"}
    assert load(content + "500 g,a\n", fields)("x").tolist() == [*range(200), 0.5]
    assert "row 202 of train.csv: `5 m`" in load(content + "5 m,a\n", fields).error
    assert len(load(content + "5 m,\n", fields, blanks="drop")("x")) == 200


@pytest.mark.parametrize("name", ["byte_pairs", "word_pieces"])
def test_a_text_has_the_ids_that_it_has_as_a_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(documents, "_BATCH", 3)
    tokenizer = read_tokenizer(tmp_path / tokenizer_source(tmp_path, name))
    text = "".join(f"the line {number} is here.\n" + "\n" * (number % 3) for number in range(60))
    passages = [text[start : start + 23] for start in range(0, len(text), 23)]
    found = documents.of_passages(passages, [(0, len(passages), True)], tokenizer, 1)
    assert found.ids.tolist() == [*tokenizer.start_ids, *tokenizer.ids(text), 1]


def test_batches_follow_numpys_permutation_and_then_a_keyed_one(small_blocks, monkeypatch):
    def epoch(number):
        order = BatchOrder(1000, 300, True, "keep", seed=7)
        return np.concatenate([order.indices(4 * number + step) for step in range(4)])

    np.testing.assert_array_equal(epoch(1), np.random.default_rng([7, 1]).permutation(1000))
    monkeypatch.setattr(batches, "MOST_SHUFFLED", 100)
    assert sorted(epoch(0)) == list(range(1000))
    for other in (np.arange(1000), epoch(1), np.roll(epoch(0), 1)):
        assert abs(np.corrcoef(epoch(0), other)[0, 1]) < 4 / 1000**0.5


def peak_bytes(function):
    function()  # which imports and compiles
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_kept_cell_is_not_padded_into_every_row(load, write, tmp_path, suffix):
    path = write("x,note\n1," + "a" * 10_000 + "\n" + "2,b\n" * 2000)
    data, save = load(path, {"x": "number"}), writer_for(tmp_path / f"out.{suffix}")
    assert peak_bytes(lambda: save(data.read(path, predicting=True, keep=["note"]).kept)) < 2e7


def test_token_ids_take_less_memory_than_their_file(load, tmp_path, monkeypatch, small_blocks):
    shrink_blocks(monkeypatch, 1 << 13)
    monkeypatch.setattr("nncli.sources.chunks.CHUNK_ELEMENTS", 1 << 13)
    monkeypatch.setenv("NNCLI_CACHE_GB", "0")
    np.save(path := tmp_path / "ids.npy", np.random.default_rng(0).integers(0, 50, 400_000))
    field = {"type": "category", "column": "ids", "window": 8}
    fields = {"x": field, "y": field | {"offset": 1}}
    assert peak_bytes(lambda: load({"ids": path}, fields, split={"valid": 0.1})) < 800_000


@slow
def test_a_table_takes_less_memory_than_a_number_for_each_row(
    load, tmp_path, monkeypatch, small_blocks
):
    shrink_blocks(monkeypatch, 1 << 11)
    monkeypatch.setattr("nncli.sources.chunks.CHUNK_ELEMENTS", 1 << 12)
    monkeypatch.setenv("NNCLI_CACHE_GB", "0")
    values = np.random.default_rng(0).normal(size=120_000)
    pyarrow.parquet.write_table(pa.table({"x": values, "y": values > 0}), tmp_path / "t.parquet")
    fields, split = {"x": "number", "y": "category"}, {"valid": 0.2}
    assert peak_bytes(lambda: load(tmp_path / "t.parquet", fields, split=split)) < values.nbytes


def test_passes_over_large_data_show_progress(small_blocks, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DATA_LINE_SECONDS", -1)
    with progress.Progress(), activity("adding"):
        np.arange(100).sum()
        assert not capsys.readouterr().err
        large.arange(100).sum() + large.arange(100).any()
    assert capsys.readouterr().err == "adding\n"
