"""These tests check which rows a forecast has: their times, and the series that get any."""

import numpy as np
import pandas as pd
import pytest

from nncli import api
from nncli.diagnostics import Diagnostic
from tests.helpers import Project
from tests.inference.test_generation import number, table, trained

FIELDS = {"x": number(window=2), "y": number(offset=2)}


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("dated"))
    project.data(t=np.arange(5), v=np.arange(5.0))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        return trained(project, "data.npz", FIELDS, {"y": "x[1]"}, order="t")


def continued(run, labels, steps):
    rows = [(f'"{label}"', 1) for label in labels]
    columns = api.forecast(run, table("t.csv", "t,v", *rows), steps=steps)
    return columns["t"].tolist() if "t" in columns else None


def dates(start, step, notation):
    return list(pd.date_range(start, periods=70, freq=step).strftime(notation))


OPEN_HOURS = [x for x in pd.date_range("2024-03-01", periods=1200, freq="h") if x.weekday() < 5]
SEQUENCES = {
    "days": dates("2023-12-25", "D", "%Y-%m-%d"),
    "day first": dates("2023-11-20", "D", "%d.%m.%Y"),
    "month first": dates("2023-11-20", "D", "%m/%d/%Y"),
    "packed weeks": dates("2023-01-07", "7D", "%Y%m%d"),
    "business days": dates("2024-01-03", "B", "%Y-%m-%d"),
    "hours": dates("2024-01-30", "h", "%Y-%m-%d %H:%M:%S"),
    "quarter hours": dates("2024-12-31 12:00", "15min", "%Y-%m-%dT%H:%MZ"),
    "opening hours": [f"{x:%Y-%m-%d %H:%M}" for x in OPEN_HOURS if 9 <= x.hour < 17][:150],
    "months": dates("2015-01-01", "MS", "%Y-%m"),
    "month names": dates("2015-01-01", "MS", "%b-%y"),
    "packed months": dates("2015-01-01", "MS", "%Y%m"),
    "month starts": dates("2015-01-01", "MS", "%Y-%m-%d"),
    "month ends": dates("2015-01-01", pd.offsets.MonthEnd(), "%d %B %Y"),
    "last business days": dates("2015-01-01", pd.offsets.BMonthEnd(), "%Y-%m-%d"),
    "quarter ends": dates("2001-01-01", pd.offsets.QuarterEnd(), "%Y-%m-%d"),
    "quarters": [f"Q{n % 4 + 1} {2001 + n // 4}" for n in range(70)],
    "iso weeks": dates("2019-12-02", "7D", "%G-W%V"),
    "years": list(map(str, range(1950, 2020))),
    "decimal years": [f"{2000 + n / 12:.15g}" for n in range(70)],
    "rounded decimal years": [f"{2000 + n / 12:.3f}" for n in range(70)],
    "seconds since 1970": [str(1_700_000_000 + 600 * n) for n in range(70)],
    "counter": [str(5 * n) for n in range(70)],
    "labels": [f"day {n}" for n in range(70)],
}


@pytest.mark.parametrize("labels", SEQUENCES.values(), ids=SEQUENCES)
def test_times_continue_in_the_files_notation(project, dated, labels):
    assert continued(dated, labels[:-30], 30) == labels[-30:]


def test_a_holiday_does_not_hide_the_step(project, dated):
    days = SEQUENCES["business days"]
    assert continued(dated, days[:8] + days[9:40], 9) == days[40:49]


def test_irregular_times_are_not_made_up(project, dated):
    assert continued(dated, [1, 3, 4, 8, 11, 12, 17, 19], 2) is None


def test_local_times_continue_in_utc(project, dated):
    labels = [f"2024-05-06T0{hour}:00:00+02:00" for hour in range(3, 9)]
    assert continued(dated, labels, 1) == ["2024-05-06T07:00:00Z"]


def test_rows_ahead_keep_their_times_and_later_ones_follow(project, dated):
    rows = table("t.csv", "t,v", (1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (7, ""))
    assert api.forecast(dated, rows, steps=3)["t"].tolist() == ["7", "8", "9"]


def panel(**series):
    rows = [(g, t, v) for g, values in series.items() for t, v in enumerate(values)]
    return table("t.csv", "g,t,v", *rows)


def forecast_and_warnings(run, path):
    events = []
    columns = api.forecast(run, path, steps=1, callback=events.append)
    found = list(zip(*(columns[name].tolist() for name in "gtv"), strict=True))
    return found, [each.message for each in events if isinstance(each, Diagnostic)]


def test_a_series_that_cannot_be_continued_stops_no_other(project):
    panel(a=range(9))
    run = trained(project, "t.csv", FIELDS, {"y": "sum(x)"}, group="g", order="t")
    found, warnings = forecast_and_warnings(
        run, panel(a=[1, "", 3], b=[1, 2, 3], c=[1], d=[2, 4, ""])
    )
    assert found == [("b", "3", 5), ("d", "2", 6)]
    assert "no forecast for the series `c`" in warnings[0]
    assert "series `a`: row 3 of t.csv: column `v` is blank" in warnings[1]


def test_a_model_that_takes_blanks_continues_a_window_that_is_half_known(project):
    panel(a=range(9))
    fields, mean = {"x": number(window=4), "y": number(offset=4)}, "sum(x) / sum(x.known)"
    run = trained(project, "t.csv", fields, {"y": mean}, group="g", order="t", blanks="mask_all")
    found, (warning,) = forecast_and_warnings(run, panel(a=[2, "", "", 6], b=["", "", "", 6]))
    assert found == [("a", "4", 4)]
    assert "series `b`: `v` is blank in over half of the last 4 rows" in warning


def test_the_intervals_of_a_random_walk_widen_with_the_root_of_the_step(project):
    walk = np.random.default_rng(0).normal(size=(100, 40)).cumsum(1)
    panel(**{f"s{number}": values for number, values in enumerate(walk)})
    fields = {"x": number(window=2), "y": number(window=4, offset=2, normalize="standard")}
    fields["x"]["like"] = "y"
    split = {"valid": 30, "look_back": True}
    keys = {"group": "g", "order": "t", "split": split, "evaluate_stride": 1}
    run = trained(project, "t.csv", fields, {"y": "x[-1] * ones([4])"}, **keys)
    new = panel(a=[1, 0])
    found = api.forecast(run, new)
    expected = 1.645 * np.sqrt([1, 2, 3, 4])
    np.testing.assert_allclose([-found["v_lower"], found["v_upper"]], [expected] * 2, rtol=0.12)

    found = api.forecast(run, new, steps=6, interval=0.5)
    np.testing.assert_allclose(found["v_upper"][:4], expected / 1.645 * 0.674, rtol=0.2)
    assert np.isnan([found["v_lower"][4:], found["v_upper"][4:]]).all()
    assert "v_lower" not in api.forecast(run, new, steps=6) | api.forecast(run, new, interval=0)
