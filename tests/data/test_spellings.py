"""These tests cover dates and labels, as people write them."""

from datetime import datetime, timedelta

import pytest
from numpy.testing import assert_allclose

from nncli.data.encoders import FeaturesEncoder
from nncli.sources.arrow import from_texts
from nncli.sources.columns.dates import parse_dates

FIELDS = {"x": "features"}
MOMENTS = [datetime(1999, 12, 31, 0, 5), datetime(2024, 2, 9, 12), datetime(2031, 9, 13, 23, 59)]


def column(*cells):
    return "d\n" + "".join(f'"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%m-%Y", "%d.%m.%Y", "%d.%m.%y"),
        *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%dT%H:%MZ"),
    ],
)
def test_dates_read_alike_however_they_are_written(load, form):
    moments = [each if "%M" in form else each.date() for each in MOMENTS]
    raw_text = load(column("NA", *(each.strftime(form) for each in moments)), FIELDS)
    assert_allclose(raw_text("x"), load(column("?", *moments), FIELDS)("x"), atol=1e-9)
    assert not raw_text.warnings


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("1/2/2024 12:00 AM", datetime(2024, 2, 1)),
        ("1/2/69", datetime(1969, 2, 1)),
        ("March 3rd, 2020", datetime(2020, 3, 3)),
        ("Sept. 2020", datetime(2020, 9, 1)),
        ("2020-11", datetime(2020, 11, 1)),
        ("2020-11-05 10:00:30", datetime(2020, 11, 5, 10, 0, 30)),
        ("2020-11-05T10:00:00-03:30", datetime(2020, 11, 5, 13, 30)),
    ],
)
def test_a_date_is_days_since_1970(text, moment):
    days = (moment - datetime(1970, 1, 1)) / timedelta(days=1)
    assert_allclose(parse_dates(from_texts([text]), None, day_first=True), [days], rtol=1e-13)


def test_dates_that_contradict_each_other(load):
    error = load(column("13/01/2024", "14/01/2024", "01/15/2024"), FIELDS).error
    assert "row 4 of train.csv: `01/15/2024` in column `d` is not a date" in error


def test_a_saved_model_reads_an_ambiguous_date_as_its_training_file_did(load, write):
    data = load(column("13/01/2024", "01/02/2024"), FIELDS)
    expected = data("x")[1]
    data.dataset.encoders["x"] = FeaturesEncoder.from_state(data.dataset.encoders["x"].state())
    for cells in (["01/02/2024"], ["01/02/2024", "20/02/2024"], ["2024-02-01"]):
        assert_allclose(data("x", data.read(write(column(*cells))))[0], expected)


def test_labels_that_look_the_same_are_one(load):
    data = load(column("Zu\u0308rich", "Zürich", "Zürich", "a\xa0b", "a b"), {"d": "category"})
    assert data.labels("d") == ["Zürich", "a b"]
    assert data("d").tolist() == [0, 0, 0, 1, 1]


def test_labels_that_look_the_same_are_split_as_one(load):
    def test_rows(*labels):
        data = load(column(*labels), {"d": "category"}, targets=["d"], split={"test": 0.5})
        return data.dataset.splits["test"].source_rows.tolist()

    assert test_rows("e\u0301", *"éaéa" * 9) == test_rows("é", *"éaéa" * 9)


@pytest.mark.parametrize("variant", ["Low", "low."])
def test_labels_that_nearly_agree_stay_apart_with_a_warning(load, variant):
    data = load(column("low", "low", variant), {"d": "category"})
    assert sorted(data.labels("d")) == sorted(["low", variant])
    assert f"`{variant}` and `low`" in data.warnings[0]
