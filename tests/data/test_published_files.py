"""Tables in the forms that data sets are published in go from `init` to `predict`."""

import cProfile
import datetime
import errno
import json
import pstats
import tempfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import nncli
from nncli import api, locations
from nncli.data.dataset import InMemory
from nncli.diagnostics import NncliError
from nncli.sources import files
from nncli.sources.formats import delimited

ROWS = 60
RANDOM = np.random.default_rng(0)
SIZES = RANDOM.uniform(1, 9, ROWS).round(1).tolist()
KINDS = RANDOM.choice(["ham", "spam"], ROWS).tolist()
QUICK = {"train.epochs": 1, "data.split.folds": None, "data.split.valid": 0.2, "engine": "numpy"}
XY = {"x": "number", "y": "category"}


def lines(template, *columns):
    return "".join(template.format(*row) + "\n" for row in zip(*columns, strict=True))


def draft(path, target, *sets):
    return api.init(path, api.InitOptions(target), out=path.parent, sets=sets)


def roles(found):
    return {column.name: column.role for column in found.profile.inputs}


def train(project, found):
    sets = (f"{key}={json.dumps(value)}" for key, value in QUICK.items())
    trained = project.train(found.path, *sets)
    assert sum(trained.summary["rows"].values()) == len(found.profile.target.rows)
    return nncli.load(trained.folder)


def same_predictions(run, *tables):
    first, *others = (run.predict(table, probabilities=True) for table in tables)
    for other in others:
        np.testing.assert_equal(other, first)
    return first


def test_a_file_without_a_header_keeps_its_first_row(project, write):
    colours = ["?" if n % 9 == 4 else "red" if n % 3 else "blue" for n in range(ROWS)]
    path = write(lines("{}, {}, {}", KINDS, SIZES, colours) + "\n", "uci.data")
    for target in ("ham", "spam", "column1"):
        with pytest.raises(NncliError, match=r"no header.*data\.header"):
            draft(path, target)
    found = draft(path, "column1", "data.header=false")
    assert roles(found) == {"column2": "number", "column3": "text"}
    assert len(found.profile.target.rows) == ROWS
    predicted = same_predictions(
        train(project, found),
        {"column2": SIZES, "column3": colours},
        path,
        write(lines("{},{}", SIZES, colours), "no-target.csv"),
        write("column3,column2\n" + lines("{},{}", colours, SIZES), "header.csv"),
        pd.DataFrame(zip(SIZES, colours, strict=True)),
    )
    assert len(predicted["column1"]) == ROWS


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("1.5,a\n-2,b\n", "t.csv"),
        ("\n1,5;a\n-2,0;b\n", "t.csv"),
        ("  1.5   a \n -2\tb\n", "t.data"),
        ("1.5\ta\n-2\tb\n", "collection"),
        ("y,x\na,1.5\nb,-2\n", "t.csv"),
    ],
)
def test_the_recipe_may_name_the_columns(load, write, content, name):
    data = load(write(content, name), XY, header=["x", "y"])
    assert (data("x").tolist(), data.labels("y")) == ([1.5, -2], ["a", "b"])


def test_rows_of_another_width_than_the_names_are_refused(load):
    assert "has 3 cells, but the table has 2" in load("7,1,a\n8,2,b\n", XY, header=["x", "y"]).error


def test_a_sheet_without_a_header(load, tmp_path):
    book = openpyxl.Workbook()
    for row in zip(SIZES, KINDS, strict=True):
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert "data.header" in load(path, XY).error
    assert load(path, XY, header=["x", "y"])("x").tolist() == SIZES


@pytest.mark.parametrize(
    ("header", "keys"),
    [("0,1,2", {}), ("2019,2020,2022", {}), ("7,3,id", {}), ("7,3,5", {"header": True})],
)
def test_numbers_may_name_columns(load, header, keys):
    data = load(f"{header}\n1,2,3\n4,5,7\n", {"x": "features"}, **keys)
    assert data.dataset.encoders["x"].columns == tuple(header.split(","))


@pytest.mark.filterwarnings("ignore:.*outside the vocabulary")
def test_literal_quotes_in_messages(project, write):
    texts = [f'"see you at {n} or so' if n % 7 == 0 else f"call me on {n} ok" for n in range(ROWS)]
    texts[3] = '"all of it in quotes"'
    path = write(lines("{}\t{}", KINDS, texts), "SMSCollection")
    with pytest.raises(NncliError, match=r"data\.header"):
        draft(path, "label")
    assert len(draft(path, "label", "data.header=[label, text]").profile.target.rows) == ROWS
    path = write(path.read_bytes(), "again.tsv")
    run = train(project, draft(path, "label", "data.header=[label, text]", "data.quotes=false"))
    assert run.predict(path, keep="text")["text"].tolist() == texts


def test_a_sensor_log_with_markers_and_dotted_times(project, write):
    gas = [None if n % 10 == 3 else size for n, size in enumerate(SIZES)]
    cells = [("-200,0" if n % 4 == 3 else "-200") if x is None else x for n, x in enumerate(gas)]
    times = [f"{n % 24:02}.{n:02}.00" for n in range(ROWS)]
    body = lines("{};{};{};;", times, cells, KINDS).replace(".", ",")
    path = write("Time;CO;y;;\n" + "".join(x.replace(",", ".", 2) for x in body.splitlines(True)))
    with pytest.raises(NncliError, match=r"`-200,0` in column `CO`.*data\.missing"):
        draft(path, "y")
    found = draft(path, "y", "data.missing=-200")
    assert roles(found) == {"Time": "number", "CO": "number"}
    clock = [datetime.time(n % 24, n) for n in range(ROWS)]
    marked = np.array([-200 if x is None else x for x in gas])
    tables = path, {"Time": clock, "CO": gas}, {"Time": times, "CO": marked}
    same_predictions(train(project, found), *tables)


def test_training_warns_of_a_likely_marker(load):
    content = "x\n" + lines("{}", [-999, -999, *SIZES])
    assert "data.missing" in load(content, {"x": "number"}).warnings[0]
    assert not load(content, {"x": "number"}, missing=[]).warnings
    assert not load(content + "-700\n", {"x": "number"}).warnings


def test_markers_match_as_text_or_by_value(load, npz):
    content = 'x,y\n***,a\n-99.90,a\n-99,a\n"-9,000",a\n -9.0,a\n1.5,***\n'
    assert "data.missing" in load(content, XY).error
    keys = {"missing": ["***", -99.9, -9], "blanks": "drop"}
    assert load(content, XY, **keys)("x").tolist() == [-99, -9000]
    arrays = npz(x=np.float32([-99.9, 2, 3]), y=np.array([1, -9, 1]))
    assert load(arrays, XY, **keys)("x").tolist() == [3]


def test_rows_that_leave_out_an_empty_last_cell(project, write):
    notes = [",late" if n % 3 == 1 else "" for n in range(ROWS)]
    path = write("y,x,note\n" + lines("{},{}{}", KINDS, SIZES, notes))
    with pytest.raises(NncliError, match=r"row 2 of t\.csv has 2 cells.*data\.short_rows"):
        draft(path, "y")
    run = train(project, draft(path, "y", "data.short_rows=true"))
    same_predictions(run, path, {"x": SIZES, "note": [note[1:] for note in notes]})


def test_short_new_rows_without_a_header_may_lack_the_target(load, write):
    data = load(
        "a,1,2\nb,3\n", {"x": "features", "y": "category"}, header=[*"yuv"], short_rows=True
    )
    data.read(write("5,6\n"), ["x"], predicting=True)
    assert "header row" in data.error


@pytest.mark.extended
def test_work_grows_with_the_columns_and_not_their_square(project, write):
    def calls(width):
        cells = RANDOM.normal(size=(12, width)).round(2).astype(str)
        cells[:, 1::2] = "1"  # the draft lists constant columns under `exclude`
        rows = [[f"c{n}" for n in range(width)], *cells]
        path = write(lines("{}", map(",".join, rows)), f"w{width}.csv")
        with cProfile.Profile() as profile:
            train(project, draft(path, "c0")).predict(path)
        found = pstats.Stats(profile).stats.items()
        return sum(
            x[1] for (*_, name), x in found if name == "normalized_name" or "'strip'" in name
        )

    assert calls(80) < 4.2 * calls(20)


def test_json_lines_with_a_key_of_mixed_types(project, write):
    extras = [1, "a", {"k": [1, "b"]}, [1, {"k": 2}], None, True]
    records = [
        {"at": {"x": x, "extra": extras[n % 6]}, "y": y}
        for n, (x, y) in enumerate(zip(SIZES, KINDS, strict=True))
    ]
    path = write(lines("{}", map(json.dumps, records)), "t.jsonl")
    found = draft(path, "y")
    assert roles(found) == {"at.x": "number", "at.extra": "text"}
    same_predictions(run := train(project, found), path, records, pd.DataFrame(records))
    kept = run.predict(path, keep="at.extra")["at.extra"][:6].tolist()
    assert kept == ["1", "a", '{"k": [1, "b"]}', '[1, {"k": 2}]', "", "true"]


def test_a_partitioned_folder_with_tensors(project, tmp_path):
    towns = sorted(["New York/NY", "Oslo", "Rome"] * (ROWS // 3))
    grids = pa.FixedShapeTensorArray.from_numpy_ndarray(RANDOM.normal(size=(ROWS, 2, 3)))
    table = pa.table({"town": towns, "grid": grids, "y": KINDS})
    pq.write_to_dataset(table, folder := tmp_path / "sales", partition_cols=["town"])
    (folder / "_SUCCESS").touch()
    found = draft(folder, "y")
    assert roles(found) == {"town": "text", "grid": "number"}
    same_predictions(run := train(project, found), table, folder, folder / "*" / "*.parquet")
    same_predictions(run, table[20:40], folder / "town=Oslo")


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_a_tensor_is_read_in_its_logical_order(load, tmp_path, axes):
    stored = np.arange(48.0).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=axes)
    lists = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    pq.write_table(pa.table({"x": kind.wrap_array(lists)}), path := tmp_path / "t.parquet")
    expected = [each.transpose(axes).tolist() for each in stored]
    assert load(path, {"x": "number"})("x").tolist() == expected


def test_a_recipe_from_json_dump_with_an_emoji(project, write):
    write("x,😀\n" + lines("{},{}", SIZES, KINDS))
    fields = {"x": "features", "y": {"type": "category", "column": "😀"}}
    recipe = {"data": {"train": "t.csv", "fields": fields}, "train": {"epochs": 1}}
    recipe |= {"model": {"z": {"type": "dense", "units": 2}}, "outputs": {"y": "z"}}
    run = nncli.load(project.train(recipe, "engine=numpy").folder)
    assert "\\ud83d" in (project.folder / "net.yaml").read_text()
    assert run.evaluate(project.folder / "t.csv") == run.evaluate(split="train")


def test_old_months_and_abbreviated_volumes_are_no_identifiers(project, write):
    months = [f"{1749 + n // 12}-{n % 12 + 1:02}" for n in range(ROWS)]
    volumes = [f"{x * 11 + n:.2f}{'M' if n % 9 == 0 else 'K'}" for n, x in enumerate(SIZES)]
    path = write("Month,Vol.,y\n" + lines('"{}","{}",{}', months, volumes, KINDS))
    found = draft(path, "y")
    assert roles(found) == {"Month": "date", "Vol.": "number"}
    same_predictions(
        train(project, found), path, {"Month": [f"{x}-01" for x in months], "Vol.": volumes}
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["18.00.00", "10.03.00"], [18, 10.05]),
        (["12:30 AM", "1:15 pm"], [0.5, 13.25]),
        (["66.71K", "1.5M", "2.5K"], [66.71, 1500, 2.5]),
        (["950", "12", "7", "1.2K", "3M"], [950, 12, 7, 1200, 3e6]),
    ],
)
def test_times_of_day_are_hours_and_multipliers_convert(load, cells, expected):
    np.testing.assert_allclose(load("x\n" + lines("{}", cells), {"x": "number"})("x"), expected)


def test_dotted_dates_with_the_month_first_are_no_times(load):
    assert "not a number" in load("x\n03.25.24\n11.30.24\n", {"x": "number"}).error


def test_a_bare_number_far_below_abbreviated_ones_is_refused(load):
    assert "`60`" in load("x\n50k\n72k\n60\n", {"x": "number"}).error


def test_a_table_in_memory_reads_as_its_file(load, write):
    content = 'day,x,z\n2024-01-01 06:00:00,"1,234",0.5\n2024-01-03 18:00:00,7,1.5\n'
    data = load("day,x,z\n2024-01-01 03:00,1,1\n2024-02-05 17:00,9,2\n", {"all": "features"})
    expected = data("all", data.read(path := write(content), predicting=True))
    frame = pd.read_csv(path, index_col="day", parse_dates=True)
    np.testing.assert_equal(data("all", data.read(InMemory(frame), predicting=True)), expected)
    days = [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 3, 18)]
    rows = data.read(InMemory({"day": days, "x": [1, 7], "z": [1, 1.5]}), predicting=True)
    np.testing.assert_equal(data("all", rows)[1], expected[1])


@pytest.mark.parametrize(
    "format", ["%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%H%M%z %d-%m-%Y"]
)
def test_zone_offsets_need_no_help_from_arrow(load, monkeypatch, format):
    def as_on_windows(texts, format, real=pc.strptime, **options):
        return real(texts, format="unknown" if "%z" in format else format, **options)

    monkeypatch.setattr(pc, "strptime", as_on_windows)
    zones = [datetime.timezone(datetime.timedelta(minutes=x)) for x in (0, 330, -30, -480)]
    times = [datetime.datetime(2024, 3, 1 + n, 9, 15, tzinfo=x) for n, x in enumerate(zones)]
    content = "t,z\n" + lines("{},1", [time.strftime(format) for time in times])
    data = load(content, {"x": {"type": "features", "columns": ["t"]}}, date_format=format)
    seconds = np.array([time.timestamp() for time in times])
    np.testing.assert_allclose(data("x")[:, 0], (seconds - seconds.mean()) / seconds.std())


def test_a_full_temporary_folder_is_named(load, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "MOST_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    error = load("x,y\n1,a\n", XY).error
    assert f"in {locations.cache('arrays')}: No space" in error
    assert "NNCLI_CACHE" in error
    assert "train.csv" not in error


def test_line_breaks_in_cells_need_no_second_parse(load, monkeypatch):
    monkeypatch.delattr(delimited, "_rewrite_rows")
    content = 'x,y\r\n1,"a\r\nb, ""c""\n"\r\n\r\n2,"d\ne"\r\n'
    assert load(content, XY).labels("y") == ['a\r\nb, "c"', "d\ne"]
    assert "row 8 of train.csv: `oops`" in load(content + "oops,f\r\n", XY).error
