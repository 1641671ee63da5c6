"""New cells mean what they would have meant in the training file, or are refused by name."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose

from nncli.data.dataset import InMemory
from nncli.data.encoders import encoder_from_state

NUMBER = {"x": "number"}
FEATURES = {"x": {"type": "features", "column": "x"}}
COMMAS = ["1,5", "2,25"]
ACCOUNTS = ["$5.00", "(12.50)", "-"]
DAY_FIRST = ["13/01/2023", "01/02/2023", "30/11/2023"]


def table(cells):
    return "x\tid\n" + "".join(f"{cell}\tr\n" for cell in cells)


@pytest.fixture
def trained(load, write):
    """The encoders have been through a saved model."""

    def trained(source, fields=NUMBER, **keys):
        data = load(table(source) if isinstance(source, list) else source, fields, **keys)
        assert not data.report.errors
        state = json.loads(json.dumps(data.dataset.encoders["x"].state()))
        data.dataset.encoders["x"] = encoder_from_state(state)
        return data

    return trained


@pytest.fixture
def parquet(tmp_path):
    def parquet(cells, kind, name="t.parquet"):
        pyarrow.parquet.write_table(pa.table({"x": pa.array(cells, kind)}), tmp_path / name)
        return tmp_path / name

    return parquet


@pytest.mark.parametrize(
    ("training", "cells", "expected"),
    [
        (["15%", "20%"], ["15%", "0", "(5 %)"], [0.15, 0, -0.05]),
        (COMMAS, ["2.500", "1,234", "7", "1.234,5"], [2500, 1.234, 7, 1234.5]),
        (COMMAS, ["2.5", "0.125"], [2.5, 0.125]),
        (["1,200.5", "3"], ["2,500", "2.500"], [2500, 2.5]),
        (["1.5", "3"], ["2,5"], [2.5]),
        (["12.3 kg", "9 kg"], ["500 g", "2KG", "3", "10 lbs"], [0.5, 2, 3, 4.5359237]),
        (["12,5 kg", "9 kg"], ["1.500 g", "0,5 kg"], [1.5, 0.5]),
        (["3 rooms", "2 rooms"], ["1 room", "4"], [1, 4]),
        (ACCOUNTS, ["-", "$ -", "7", "$(2.00)", "-$1,000"], [0, 0, 7, -2, -1000]),
        (["€5", "€6"], ["7 EUR", "8 €"], [7, 8]),
        (["5", "6"], ["$7"], [7]),
    ],
)
def test_a_cell_reads_the_same_alone_and_among_others(trained, write, training, cells, expected):
    data = trained(training)
    assert_allclose(data("x", data.read(write(table(cells)))), expected)
    assert_allclose([data("x", data.read(write(table([x]))))[0] for x in cells], expected)


@pytest.mark.parametrize("fields", [NUMBER, FEATURES])
@pytest.mark.parametrize(
    ("training", "cells", "words"),
    [
        (["15%", "20%"], ["15"], "is not in `%`"),
        (["15", "20"], ["15%"], "has a unit, but the training rows have none"),
        (["15", "20"], ["15 kg"], "has a unit"),
        (["$5", "$6"], ["€5"], "is not in `$`"),
        (["5 kg", "6 kg"], ["5 m"], "is not in `kg`"),
        (["5 °C", "6 °C"], ["41 °F"], "is not in `°C`"),
        (["5 kg", "6 kg", "700 g"], ["5"], "is not in `kg`"),
        (["1.5k", "2.5k"], ["1500"], "is not in `k`"),
        (COMMAS, ["2.500", "3.5"], "data.decimal"),
        (["1.5", "3"], ["2,500", "3,5"], "data.decimal"),
        (["1.5", "3"], ["-", "(2.50)"], "may be 0"),
    ],
)
def test_a_cell_that_contradicts_training_is_refused(
    trained, write, load, fields, training, cells, words
):
    data = trained(training, fields)
    data.read(write(table(cells)), predicting=True)
    for error in (data.error, load(table(training), fields, test=table(cells)).error):
        assert f".csv: `{cells[0]}` in column `x`" in error
        assert words in error


def test_further_training_keeps_the_notation(trained, load):
    preset = trained(["1 kg", "2 kg"]).dataset.encoders
    assert load(table(["500 g"]), NUMBER, preset=preset)("x").tolist() == [0.5]


def test_a_stated_notation_overrides_that_of_training(trained, write):
    data = trained(COMMAS)
    data.options = data.options.model_copy(update={"decimal": "."})
    assert data("x", data.read(write(table(["2.500", "3.5"])))).tolist() == [2.5, 3.5]
    data = trained(DAY_FIRST, FEATURES)
    data.options = data.options.model_copy(update={"date_format": "%m/%d/%Y"})
    assert_allclose(data("x", data.read(write(table(["02/01/2023"]))))[0], data("x")[1])


def test_typed_numbers_have_no_decimal_mark(trained, write, parquet):
    data = trained(COMMAS)
    for source in (
        InMemory({"x": [2.125]}),
        InMemory({"x": [2.125, "7"]}),
        write('{"x": 2.125}\n{"x": "7"}\n', "t.jsonl"),
        parquet([Decimal("2.125")], pa.decimal128(6, 3)),
    ):
        assert data("x", data.read(source))[0] == 2.125
    assert data("x", data.read(InMemory({"x": ["2.125"]})))[0] == 2125


def test_typed_numbers_are_not_taken_for_percentages(trained):
    data = trained(["15%", "20%"])
    data.read(InMemory({"x": np.array([15.0])}))
    assert "`15` in column `x` is not in `%`" in data.error


def test_durations_take_the_unit_of_training(trained, write, parquet):
    data = trained(parquet([timedelta(seconds=1), timedelta(seconds=3)], pa.duration("ns")))
    for source in (
        parquet([timedelta(minutes=2)], pa.duration("us"), "new.parquet"),
        InMemory({"x": np.array([2], "timedelta64[m]")}),
        InMemory({"x": np.array([120_000], "timedelta64[ms]")}),
        InMemory({"x": [timedelta(minutes=2)]}),
        write(table(["2 min"])),
    ):
        assert_allclose(data("x", data.read(source)), [120e9])
    data.read(write(table([120])))
    assert "`120` in column `x` is not a duration" in data.error


def test_one_date_in_the_other_order_does_not_flip_the_rest(trained, write):
    data = trained(DAY_FIRST, FEATURES)
    data.read(write(table(["01/02/2023", "04/25/2023"])))
    assert "row 3 of t.csv: `04/25/2023` in column `x` is not a date with its day" in data.error


@pytest.mark.parametrize(("form", "cell"), [("%d/%m/%Y", "1/3/24"), ("%Y/%m/%d", "24/3/1")])
def test_a_year_of_two_digits_fits_a_format_for_four(trained, form, cell):
    data = trained([cell, "2024-03-01", "2024-05-09"], FEATURES, date_format=form)
    assert_allclose(data("x")[0], data("x")[1])


@pytest.mark.parametrize(
    ("training", "cell", "meant"),
    [
        (["13/01/1940", "01/02/1990"], "1/3/55", "1955-03-01"),
        (["1940-01-13", "1990-02-01"], "28/2/00", "2000-02-28"),
        (["13/01/50", "13/01/67", "13/01/70", "13/01/85", "13/01/02"], "1/3/55", "1955-03-01"),
        (["01/01/70", "13/01/24"], "1/3/25", "2025-03-01"),
        (["01/01/1900", "13/01/2024"], "1/3/25", "2025-03-01"),
        (["13.01.2023", "01.02.2023"], "01/03/2023", "2023-03-01"),
    ],
)
def test_training_settles_the_century_and_the_order(trained, write, training, cell, meant):
    data = trained(training, FEATURES)
    assert_allclose(*(data("x", data.read(write(table([x])))) for x in (cell, meant)))


def test_birthdays_of_two_digits_keep_their_order(load):
    cells = [f"13/01/{year:02}" for year in (45, 68, 69, 99, 5)]
    assert (np.diff(load(table(cells), FEATURES)("x")[:, 0]) > 0).all()


@pytest.mark.parametrize(
    ("training", "cells", "expected"),
    [
        (["blue", "red"], ["RED", "Blue"], [[0, 1], [1, 0]]),
        (["no", "yes"], ["True", "N", "0"], [[0, 1], [1, 0], [1, 0]]),
        (["a", "b"], ["A"], [[0.5, 0.5]]),
        (["F", "M"], ["0"], [[0.5, 0.5]]),
    ],
)
def test_another_spelling_of_a_trained_text_is_that_text(trained, write, training, cells, expected):
    data = trained(training, FEATURES)
    assert data("x", data.read(write(table(cells)))).tolist() == expected


def test_time_zones(trained, write, parquet):
    local = trained(["2024-01-01 10:00", "2024-01-02 15:00"], FEATURES)
    assert_allclose(local("x", local.read(write(table(["2024-01-01T10:00Z"]))))[0], local("x")[0])
    berlin = parquet([datetime(2024, 1, 1, 9)], pa.timestamp("s", "Europe/Berlin"))
    for source in (write(table(["2024-01-01T10:00+01:00"])), berlin):
        local.read(source)
        assert "has a time zone, but the training rows have none" in local.error

    zoned = trained(["2024-01-01T10:00+01:00", "2024-06-02T15:00+02:00"], FEATURES)
    for source in (write(table(["2024-01-01T09:00Z"])), berlin):
        assert_allclose(zoned("x", zoned.read(source))[0], zoned("x")[0])
    zoned.read(write(table(["2024-01-01 10:00:00"])))
    assert "has no time zone" in zoned.error


def test_a_model_that_holds_no_notation_reads_a_file_by_its_own(trained, write):
    data = trained(["1", "2"])
    encoder = data.dataset.encoders["x"]
    state = {key: x for key, x in encoder.state().items() if key != "histories"}
    data.dataset = replace(data.dataset, encoders={"x": encoder_from_state(state)})
    assert data("x", data.read(write(table(["15%"])))).tolist() == [0.15]
    data.read(write(table(ACCOUNTS)))
    assert "`-` in column `x` is blank" in data.error


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (ACCOUNTS, [5, -12.5, 0]),
        (["(1.50)", "2.50", "\N{EN DASH}"], [-1.5, 2.5, 0]),
        (["-", "1,200.00", "300.00"], [0, 1200, 300]),
        (["1.200,50", "-", "300,00"], [1200.5, 0, 300]),
        (["5,00 €", "- €", "(1,50 €)"], [5, 0, -1.5]),
        (["12.3 kg", "9kg", "500 g", "-1 Kg"], [12.3, 9, 0.5, -1]),
        (["1 room", "3 rooms", "8 Rooms"], [1, 3, 8]),
        (["3.3V", "5V", "12V"], [3.3, 5, 12]),
        (["$1,200", "$300", "($2,000)"], [1200, 300, -2000]),
        (["5 kr", "-", "6 kr."], [5, 0, 6]),
        (["CHF 5", "CHF 1'200"], [5, 1200]),
        (["500 MB", "1.5 GB", "700 MB"], [500, 1500, 700]),
        (["500k", "1.5M", "700k"], [500, 1500, 700]),
        (["$5k", "$1.5M", "$700", "-$2bn"], [5e3, 1.5e6, 700, -2e9]),
        (["1m", "120s", "3m", "30s"], [1, 2, 3, 0.5]),
        (["0", "0", "0", "5%"], [0, 0, 0, 0.05]),
    ],
)
def test_amounts_are_numbers(load, cells, expected):
    data = load(table(cells), FEATURES)
    assert_allclose(data("x")[:, 0], (expected - np.mean(expected)) / np.std(expected))
    assert not data.warnings
    assert_allclose(load(table(cells), NUMBER, blanks="drop")("x"), expected)


def test_a_dash_among_plain_numbers_is_a_blank(load):
    assert load(table(["1", "-", "3"]), FEATURES)("x").tolist() == [[-1], [0], [1]]


@pytest.mark.parametrize(
    "cells",
    [
        ["12A", "12B", "14A"],
        ["3G", "4G", "5G"],
        ["1st", "2nd", "3rd"],
        ["4th", "5th", "6th"],
        ["1", "2", "3 plus"],
        ["9 AM", "10 AM", "11 AM"],
        [f"{day} May" for day in range(1, 20)],
        [f"{house} {street}" for house in range(1, 9) for street in ("Elm", "Oak")],
        ["500 g", "1 l", "2 m"],
        [f"{row}{seat}" for row in range(1, 9) for seat in "ABC"],
    ],
)
def test_codes_stay_labels(load, cells):
    assert load(table(cells), FEATURES)("x").shape == (len(cells), len(cells))


@pytest.mark.parametrize("odd", ["5 m", "unknown", "< 1 kg"])
def test_many_numbers_among_other_cells_are_not_made_labels(load, odd):
    cells = [f"{n} kg" for n in range(1, 15)] + [odd] * 4
    assert f"row 16 of train.csv: `{odd}` in column `x`" in load(table(cells), FEATURES).error
    as_text = {"x": FEATURES["x"] | {"categories": "x"}}
    assert load(table(cells), as_text)("x").shape == (18, 15)


@pytest.mark.parametrize(
    ("cells", "indices"),
    [
        (["1", "1.0", "2.00", "2", "10"], [0, 0, 1, 1, 2]),
        (["0", "1.000000000000000000e+00", "1"], [0, 1, 1]),
        (["true", "TRUE", "true", "false"], [1, 1, 1, 0]),
        (["010", "10", "10.0"], [0, 1, 1]),
        (["1.1", "1.10", "1.0", "1"], [1, 2, 0, 0]),
        (["1", "1.000"], [0, 1]),
    ],
)
def test_spellings_of_one_label_are_one_class(load, cells, indices):
    data = load(table(cells), {"x": "category"}, test=table(cells[::-1]))
    assert data("x").tolist() == data("x", "test").tolist()[::-1] == indices
    one_hot = load(table(cells), {"x": FEATURES["x"] | {"categories": "x"}})("x")
    assert one_hot.tolist() == np.eye(max(indices) + 1)[indices].tolist()


@pytest.mark.parametrize(
    ("training", "cell", "words"),
    [(["1500", "2500"], "2.500", "point for thousands"), (["1.5", "2.5"], "2,500", "is ambiguous")],
)
def test_an_ambiguous_mark_between_semicolons_is_refused(trained, write, training, cell, words):
    data = trained(training)
    data.read(write(f"x;id\n{cell};r\n"))
    assert f"`{cell}` in column `x`" in data.error
    assert words in data.error


@pytest.mark.parametrize(
    "levels",
    [
        ["3 months", "6 months", "1 year", "2 years"],
        ["< 1 year", *(f"{n} years" for n in [*range(2, 10)] * 3), "10+ years"],
        ["500 MB", "1.5 GB"],
        ["500k", "1.5M"],
        ["$5k", "$10k"],
        ["1m", "120s"],
    ],
)
def test_a_few_repeated_amounts_with_units_are_a_category(load, levels):
    one_hot = load(table(levels * 2), FEATURES)("x")
    classes = sorted(set(levels))
    assert one_hot.tolist() == [[cell == each for each in classes] for cell in levels * 2]


def test_a_few_repeated_prices_are_numbers(load):
    assert load(table(["$1", "$3"] * 2), FEATURES)("x").tolist() == [[-1], [1]] * 2


def test_units_that_do_not_convert_are_named(load):
    assert "`2 m` in column `x` is not in `g`" in load(table(["5 g", "2 m"]), NUMBER).error
