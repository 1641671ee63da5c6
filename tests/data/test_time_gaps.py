"""These tests cover repeated times and gaps in time. In each table `v` is the row's number."""

from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.data.dataset import load_dataset
from nncli.diagnostics import NncliError, Report

FORECAST = {
    "x": {"type": "number", "column": "v", "window": 3},
    "y": {"type": "number", "column": "v", "offset": 3},
}
random = np.random.default_rng(0)


def table(times, shops=None):
    shops = ["a"] * len(times) if shops is None else shops
    rows = enumerate(zip(times, shops, strict=True))
    return "t,shop,v\n" + "".join(f"{time},{shop},{row}\n" for row, (time, shop) in rows)


def span(start, count, unit="D"):
    return np.datetime64(start, unit) + np.arange(count)


def at_hours(days, minutes):
    return np.add.outer(days.astype("datetime64[m]"), minutes).ravel()


def events(count):
    return random.exponential(3600, count).cumsum().astype(int)


JANUARY, MAY = span("2024-01-01", 31), span("2024-05-01", 31)
EASTER = ["2024-03-29", "2024-04-01"]
TRADING = np.busday_offset("2024-03-01", np.arange(60), holidays=EASTER)
HOURLY = at_hours(TRADING, np.arange(9, 17) * 60)
SECONDS = np.datetime64("2024-01-01T00:00:00")

UNBROKEN = {
    "months": span("2020-01", 40, "M"),
    "trading days": TRADING,
    "a few trading days": TRADING[18:23],
    "numbered trading days": TRADING.astype(int),
    "packed trading days": [str(day).replace("-", "") for day in TRADING],
    "trading hours": HOURLY,
    "two days of trading hours": HOURLY[4:12],
    "numbered trading hours": HOURLY[:120].astype(int) // 60,
    "trading minutes with lunch": at_hours(TRADING[16:23], np.r_[540:690, 750:900]),
    "trading minutes since 1970": at_hours(TRADING[:3], np.r_[570:960]).astype(int) * 60,
    "trading across midnight": at_hours(TRADING[:8], np.arange(1380, 1740, 5)),
    "all hours but at weekends": at_hours(TRADING[:15], np.arange(24) * 60),
    "days with some missing": np.delete(span("2024-01-01", 60), [5, 20, 21, 40, 41, 42]),
    "events": SECONDS + np.unique(events(500)),
    "events with a few ties": np.sort(np.append(events(100), [7, 7, 900, 900, 900])),
    "heavy-tailed events": random.lognormal(0, 1.5, 300).cumsum(),
    "events in bursts": (random.exponential(1, (20, 15)) + 500 * (np.arange(15) == 0)).cumsum(),
}
BROKEN = {
    "days": [JANUARY, MAY],
    "a few days": [JANUARY[:5], MAY[:4]],
    "several gaps": [span(f"{year}-07-01", 6) for year in range(2015, 2024)],
    "months": [span("2019-06", 8, "M"), span("2020-05", 8, "M")],
    "named months": [["Oct-14", "Nov-14", "Dec-14", "Jan-15"], ["May-15", "Jun-15"]],
    "numbers": [np.arange(20), np.arange(50, 70)],
    "labels": [[f"t{n}" for n in range(start, start + 8)] for start in (5, 90)],
    "trading days": [TRADING[:20], TRADING[45:]],
    "trading hours": [HOURLY[:80], HOURLY[400:]],
    "minutes": [span("2024-01-01T00:00", 100, "m"), span("2024-01-01T05:00", 100, "m")],
    "hours": [span("2024-01-01T00", 60, "h"), span("2024-01-06T00", 60, "h")],
    "events": [SECONDS + np.unique(events(200)) + 86_400 * days for days in (0, 120)],
    "summers": [span(f"{year}-06", 4, "M") for year in range(2000, 2020)],
    "three holes among events": [
        SECONDS + np.unique(events(22)) + 86_400 * days for days in (0, 10, 20, 30)
    ],
}
BROKEN["hours"] = [each.astype("datetime64[m]") for each in BROKEN["hours"]]


@pytest.mark.parametrize("times", UNBROKEN.values(), ids=UNBROKEN)
def test_usual_steps_are_not_gaps(load, times):
    data = load(table(times), FORECAST, order="t")
    assert data("y").tolist() == list(range(3, len(times)))
    assert not data.warnings


@pytest.mark.parametrize("stretches", BROKEN.values(), ids=BROKEN)
def test_no_example_crosses_a_gap(load, stretches):
    data = load(table(np.concatenate(stretches)), FORECAST, order="t")
    ends = np.cumsum([len(each) for each in stretches])
    rows = [range(end - len(each) + 3, end) for each, end in zip(stretches, ends, strict=True)]
    assert data("y").tolist() == [row for each in rows for row in each]
    assert f"to `{stretches[1][0]}` at row {ends[0] + 2} of train.csv" in (
        data.report.diagnostics[0].help
    )


def test_no_gap_lies_between_a_window_and_its_target(load):
    fields = {"x": {"type": "number", "column": "v", "offset": -9}, "y": FORECAST["y"]}
    data = load(table([*JANUARY[:14], *MAY[:13]]), fields, order="t")
    assert (data("x").tolist(), data("y").tolist()) == ([0, 1, 14], [12, 13, 26])


def test_each_series_has_its_own_usual_step(load):
    monthly = span("2024-01", 8, "M").astype("datetime64[D]")
    times = [*JANUARY[:5], *span("2024-02-05", 4), *monthly]
    data = load(table(times, "a" * 9 + "b" * 8), FORECAST, order="t", group="shop")
    assert data("y").tolist() == [3, 4, 8, *range(12, 17)]


def test_many_short_series_of_events_have_no_gaps(load):
    times = random.exponential(1, (300, 8)).cumsum(axis=1).ravel()
    data = load(table(times, np.arange(2400) // 8), FORECAST, order="t", group="shop")
    assert len(data("y")) == 300 * 5


def test_a_padded_group_is_whole_whatever_its_times(load):
    fields = {"x": {"type": "number", "column": "v", "window": 8, "pad": True}}
    data = load(table([1, 1, 2, 2, 3, 3, 90, 90]), fields, order="t", group="shop")
    assert data("x").tolist() == [list(range(8))]


def test_a_new_file_has_no_window_across_a_gap(load, write):
    data = load(table(JANUARY), FORECAST, order="t")
    new = write(table([*JANUARY[:4], *MAY[:3]]))
    assert data("x", data.read(new, ["x"], predicting=True))[:, 0].tolist() == [0, 1, 4]
    assert data("y", data.read(new)).tolist() == [3]
    data.read(write(table([*JANUARY[:2], *MAY[:2]])), ["x"], predicting=True)
    assert "every example of t.csv crosses a gap in time" in data.error


def test_repeated_times_suggest_a_group(load, write):
    shops = table(JANUARY.repeat(2), "ab" * 31)
    data = load(shops, FORECAST, order="t")
    assert "62 of the 62 rows of train.csv share their `t`" in data.error
    assert "`group: shop`" in data.report.errors[0].help
    assert len(load(shops, FORECAST, order="t", group="shop")("y")) == 2 * 28
    assert len(load(shops, {"v": {"type": "number"}}, order="t")("v")) == 62

    data = load(table(JANUARY), FORECAST, order="t")
    data.read(write(shops), ["x"], predicting=True)
    assert "share their `t`" in data.error


def test_a_second_series_that_starts_late_is_noticed(load):
    days = span("2024-01-01", 100)
    data = load(table([*days, *days[-15:]], "a" * 100 + "b" * 15), FORECAST, order="t")
    assert "30 of the 115 rows" in data.error


@pytest.mark.parametrize(("label", "start"), [("t{}", 9), ("{} d", 9), ("1-Jan-{}", 68)])
def test_a_run_under_the_first_rules_keeps_its_examples(load, label, start):
    times = [label.format(start + step) for step in (0, 1, 1, 2, 2)]
    options = load(table(times), FORECAST, order="t").options
    dataset = load_dataset(
        options.with_rules(1), targets=["y"], seed=0, dtype="float64", report=Report()
    )
    assert dataset.splits["train"].source_rows.tolist() == [3, 4]  # of the rows 1, 2, 3, 4, 0


def test_generate_refuses_to_continue_across_a_gap(project):
    months = ["Sep-14", "Oct-14", "Nov-14", "Dec-14", "Jan-15", "Sep-15", "Oct-15", "Nov-15"]
    Path("t.csv").write_text(table(months))
    recipe = {
        "data": {"train": "t.csv", "order": "t", "fields": FORECAST},
        "model": {"unused": {"type": "param", "shape": [1]}},
        "outputs": {"y": "sum(x) + 0 * unused[0]"},
        "train": {"steps": 1},
    }
    run = project.train(recipe).folder
    assert api.forecast(run, Path("t.csv"), steps=2)["v"].tolist() == [5 + 6 + 7, 6 + 7 + 18]
    Path("new.csv").write_text(table(months[:-1]))
    with pytest.raises(NncliError, match="cross a gap in time: `t` jumps from `Jan-15` to `Sep"):
        api.forecast(run, Path("new.csv"))


def test_generate_reads_the_past_in_the_units_of_training(project):
    Path("t.csv").write_text("v\n1 kg\n2 kg\n3 kg\n4 kg\n")
    recipe = {
        "data": {"train": "t.csv", "fields": FORECAST},
        "model": {"unused": {"type": "param", "shape": [1]}},
        "outputs": {"y": "sum(x) + 0 * unused[0]"},
        "train": {"steps": 1},
    }
    run = project.train(recipe).folder
    Path("new.csv").write_text("v\n500 g\n250 g\n250 g\n")
    assert api.forecast(run, Path("new.csv"), steps=1)["v"].tolist() == [1]


def test_sfa_takes_no_difference_across_a_gap(project):
    x = random.normal(size=20)
    project.data(x=x[:, None], t=np.r_[0:10, 100:110])
    recipe = {
        "dtype": "float64",
        "data": {"train": "data.npz", "order": "t", "fields": {"x": {"type": "number"}}},
        "model": {"slow": {"type": "sfa", "units": 1}},
    }
    slowness = np.mean(np.delete(np.diff(x), 9) ** 2) / x.var(ddof=1)
    np.testing.assert_allclose(project.train(recipe).tensors["slow.spectrum"], [slowness])


@pytest.mark.parametrize(
    "sparse", [span("2023-01-01", 365)[::7], span("2023-01", 12, "M").astype("datetime64[D]")]
)
def test_a_sparser_second_series_is_noticed(load, sparse):
    shops = table([*span("2023-01-01", 365), *sparse], "a" * 365 + "b" * len(sparse))
    data = load(shops, FORECAST, order="t")
    assert f"{2 * len(sparse)} of the {365 + len(sparse)} rows" in data.error
    assert "`group: shop`" in data.report.errors[0].help


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("step", [5, 30])
def test_the_autumn_clock_change_keeps_the_order_of_a_sorted_file(load, step, direction):
    minutes = np.r_[0:180:step, 120:600:step]  # 03:00 becomes 02:00
    times = at_hours(span("2020-10-25", 1), minutes)[::direction]
    data = load(
        table([*times, *times], "a" * len(times) + "b" * len(times)),
        FORECAST,
        order="t",
        group="shop",
    )
    rows = np.arange(2 * len(times)).reshape(2, -1)[:, ::direction]
    assert data("y").tolist() == rows[:, 3:].ravel().tolist()
    assert not data.warnings


def test_a_shuffled_night_is_sorted(load):
    minutes = random.permutation(300)
    data = load(table(at_hours(span("2020-10-25", 1), minutes)), FORECAST, order="t")
    assert data("y").tolist() == minutes.argsort()[3:].tolist()
