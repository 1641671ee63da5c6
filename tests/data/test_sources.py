"""These tests cover the formats of data sources."""

import datetime
import gzip
import hashlib
import pickle
import struct
import subprocess
import sys
import threading
import tracemalloc
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from nncli.data import transforms
from nncli.sources import chunks

FIELDS = {"x": "number", "y": "category"}


@pytest.fixture
def parquet(tmp_path):
    def parquet(name="t.parquet", **columns):
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / name, row_group_size=2)
        return tmp_path / name

    return parquet


def idx(array, code):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    "content",
    [
        '{"x": 1.5, "y": "2020-01-01"}\n\n{"y": "010", "x": 2}\n',
        '\ufeff{"x": "1.5", "y": "2020-01-01", "z": NaN}\r\n{"x": 2, "y": "010", "z": true}',
    ],
)
def test_json_lines(load, write, content):
    data = load(write(gzip.compress(content.encode()), "t.jsonl.gz"), FIELDS)
    assert data("x").tolist() == [1.5, 2]
    assert data.labels("y") == ["010", "2020-01-01"]


def test_json_lines_keep_dates_as_written_and_reach_into_objects(load, write):
    path = write('{"y": "2020-01-01", "at": {"x": [1, 2]}}\n', "t.jsonl")
    data = load(path, {"x": {"type": "number", "column": "at.x"}, "y": "category"})
    assert (data("x").tolist(), data.labels("y")) == ([[1, 2]], ["2020-01-01"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"x": 1}\n\n{"x": }\n', "row 3 of t.jsonl is not a JSON object"),
        ('[{"x": 1}]\n', "row 1 of t.jsonl is not a JSON object"),
        ('{"x": 1}\n\n{"z": 1}\n', "row 3 of t.jsonl: column `x` is blank"),
        ('{"x": [1]}\n' * 9 + '{"x": [1, 2]}\n', "row 10 of t.jsonl: column `x` holds a list of 2"),
        ('{"x": []}\n', "no elements"),
        ("\n", "no rows"),
        ('{"x": 1}\n'.encode("utf-16"), "data.encoding"),
        ('{"x": 1}\n'.encode("utf-16-le"), "data.encoding"),
    ],
)
def test_bad_json_lines(load, write, content, words):
    assert words in load(write(content, "t.jsonl"), {"x": "number"}).error


def test_parquet_lists_are_arrays_and_nulls_are_blanks(load, parquet):
    path = parquet(
        x=[[[1, 2]], None, [[5, None]]],
        y=pa.array(["b", "a", None]).dictionary_encode(),
        count=[2**60 + 1, None, 2**60],
    )
    fields = FIELDS | {"count": "category"}
    data = load(path, fields, targets=tuple(fields), blanks="mask")
    assert data("x").tolist() == [[[1, 2]], [[0, 0]], [[5, 0]]]
    assert data("x.known").tolist() == [[[True, True]], [[False, False]], [[True, False]]]
    assert (data("y").tolist(), data("y.known").tolist()) == ([1, 0, 0], [True, True, False])
    assert data.labels("count") == [str(2**60), str(2**60 + 1)]


def test_features_are_the_same_from_parquet_and_csv(load, parquet):
    noon = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)
    path = parquet(
        n=[1, None, 4],
        flag=[True, False, None],
        at=[noon, None, noon + datetime.timedelta(hours=30)],
        __index_level_0__=[5, 6, 7],
    )
    text = "n,flag,at\n1,true,2024-03-01T13:30+01:30\n,false,\n4,,2024-03-02 18:00:00.0Z\n"
    assert (
        load(path, {"x": "features"})("x").tolist() == load(text, {"x": "features"})("x").tolist()
    )


def test_parquet_files_may_differ_in_type(load, parquet):
    parquet("1.parquet", x=[1], y=[7])
    path = parquet("2.parquet", x=[2.5], y=["a"])
    data = load(path.with_name("*.parquet"), FIELDS)
    assert (data("x").tolist(), data.labels("y")) == ([1, 2.5], ["7", "a"])


@pytest.mark.parametrize("name", ["t.parquet", "t.npz", "t.jsonl"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 not what the name says"])
def test_a_damaged_file_is_named(load, write, name, content):
    assert name in load(write(content, name), {"x": "number"}).error


def test_npz_reads_only_the_arrays_that_fields_name(load, npz):
    path = npz(meta=np.array({}), X=np.eye(2, dtype=">f4"), y=["é", "a"], z=np.zeros(3))
    data = load(path, FIELDS)
    assert (data("x").tolist(), data.labels("y")) == ([[1, 0], [0, 1]], ["a", "é"])
    assert "has 3 rows, but `X` has 2" in load(path, {"x": "number", "z": "number"}).error


def test_pickles_are_never_loaded(load, npz, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    objects = np.array([Trap()])
    np.save(tmp_path / "x.npy", objects)
    for source in (npz(x=objects), {"x": tmp_path / "x.npy"}):
        assert "Python objects" in load(source, {"x": "number"}).error
    assert not (tmp_path / "ran").exists()


def test_idx_files(load, write):
    pixels = np.arange(12, dtype="u1").reshape(2, 2, 3)
    source = {
        "x": write(gzip.compress(idx(pixels, 8)), "train-images-idx3-ubyte.gz"),
        "y": write(idx(np.array([300, -1], ">i2"), 11), "train-labels-idx1-ubyte"),
    }
    data = load(source, FIELDS)
    assert (data("x").tolist(), data.labels("y")) == (pixels.tolist(), ["-1", "300"])
    assert data("x", data.read(source["x"], ["x"])).tolist() == pixels.tolist()
    data.read(source["x"])
    assert "holds one array" in data.error
    assert "does not fit" in load({"x": write(idx(pixels, 8)[:-1], "cut")}, {"x": "number"}).error
    assert "neither" in load({"x": write("x,y\n1,2\n")}, {"x": "number"}).error


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("field", ["features", {"type": "number", "normalize": "standard"}])
def test_a_memory_map_is_streamed_and_keeps_its_precision(
    load, tmp_path, monkeypatch, order, field
):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 5000)
    values = np.random.default_rng(0).normal(1e9, 1, (2000, 20, 25))
    np.save(tmp_path / "x.npy", np.asarray(values, order=order))
    tracemalloc.start()
    data = load({"x": tmp_path / "x.npy"}, {"x": field}, dtype="float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4
    centred = values - 1e9
    expected = (centred - centred.mean(0)) / centred.std(0)
    np.testing.assert_allclose(data("x").reshape(values.shape), expected, atol=1e-5)


def test_narrow_arrays_stay_narrow(load, npz, monkeypatch):
    monkeypatch.setattr(transforms, "SMALL_BYTES", 0)
    pixels = np.random.default_rng(0).integers(0, 2, (100, 500), dtype="u1") * 255
    fields = {"x": {"type": "number", "normalize": "minmax"}, "y": "category"}
    data = load(npz(x=pixels, y=pixels), fields, blanks="mask")
    sent = pickle.dumps(data.dataset.splits["train"])
    assert len(sent) < 8 * pixels.nbytes  # what one field alone would take, once encoded
    assert (data("x", pickle.loads(sent)) == pixels / 255).all()
    assert (data("y") == pixels / 255).all()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def test_a_download_is_checked_and_fetched_once(load, write, server, capfd):
    path = write("x\n4\n")
    file = {"url": f"{server}/t.csv?raw=1", "sha256": hashlib.sha256(b"x\n4\n").hexdigest()}
    assert "sha256" in load(file | {"sha256": "a" * 64}, {"x": "number"}).error
    assert "404" in load(file | {"url": f"{server}/gone.csv"}, {"x": "number"}).error
    assert load(file, {"x": "number"})("x").tolist() == [4]
    path.unlink()
    assert load(file, {"x": "number"}).dataset.splits["train"].describe(0) == "row 2 of t.csv"
    assert capfd.readouterr() == ("", "")


IMPORT_WATCH = """
import sys
class Watch:
    def find_spec(self, name, *rest):
        if name in sys.argv[1].split():
            raise SystemExit(f"{name} was imported")
sys.meta_path.insert(0, Watch())
from nncli.data.dataset import load_dataset
from nncli.diagnostics import Report
from nncli.recipe.data_options import DataOptions
for path in sys.argv[2:]:
    options, report = DataOptions(train=path, fields={"x": "features"}), Report()
    load_dataset(options, targets=(), seed=0, dtype="float32", report=report)
    report.raise_errors()
"""


def test_heavy_libraries_are_imported_only_when_needed(write, npz, parquet):
    tables = [
        write("a;b;c\n1,5;x;2020-01-01\n\nNA;;\n"),
        write('{"a": NaN, "b": [1]}\n{"a": 1}\n', "t.jsonl"),
        parquet(a=[True, None], b=[[1], None], c=["x", "y"]),
    ]
    for banned, paths in [("pandas pooch", tables), ("pyarrow pooch", [npz(a=np.eye(2))])]:
        subprocess.run([sys.executable, "-c", IMPORT_WATCH, banned, *paths], check=True)


def test_a_large_table_gives_the_same_rows_as_a_small_one(load, monkeypatch):
    table = "a,t,d,u,b\n" + "".join(
        f"{n},t{n % 7},2024-01-{n + 1:02},u{n % 4},{n % 5 or ''}\n" for n in range(30)
    )
    for field in ({"type": "features"}, {"type": "features", "window": 3}):
        monkeypatch.setattr(transforms, "SMALL_BYTES", 1 << 26)
        small = load(table, {"x": field}, split={"test": 0.3})
        monkeypatch.setattr(transforms, "SMALL_BYTES", 0)
        large = load(table, {"x": field}, split={"test": 0.3})
        sent = pickle.loads(pickle.dumps(large.dataset.splits["test"]))
        np.testing.assert_array_equal(large("x", sent), small("x", "test"))
