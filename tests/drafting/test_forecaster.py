"""These tests draft forecasters for made-up series, whose seasons and futures are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nncli import api
from nncli.diagnostics import NncliError

pytestmark = pytest.mark.extended

PATTERN = np.array([0, 3, 9, 4, -2, -6, -8, -1, 5, 2, -3, -3.0])


def months(count):
    return pd.date_range("2001-01-01", periods=count, freq="MS").strftime("%Y-%m")


def draft(columns, horizon=6, events=None, **options):
    pd.DataFrame(columns).sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    options = api.InitOptions("v", **{"time": "t", "horizon": horizon} | options)
    return api.init(Path("t.csv"), options, callback=([] if events is None else events).append)


def noise(count):
    return np.random.default_rng(0).normal(size=count)


def cycle(length, count):
    return np.resize(5 * np.random.default_rng(1).normal(size=length), count) + noise(count)


@pytest.mark.parametrize(
    ("times", "values", "season"),
    [
        (months(108), cycle(12, 108), 12),
        (months(38), cycle(12, 38), 12),
        (2000 + np.arange(80) / 4, cycle(4, 80), 4),
        (pd.date_range("2024-01-01", periods=200, freq="B"), cycle(5, 200), 5),
        (
            pd.date_range("2024-01-01", periods=1500, freq="h"),
            cycle(24, 1500) + np.arange(1500),
            24,
        ),
        (pd.date_range("2024-01-01", periods=1500, freq="h"), cycle(168, 1500), 168),
        (np.arange(300), cycle(9, 300), 9),
        (np.arange(300), noise(300).cumsum(), 1),
        (np.arange(300), noise(300), 1),
    ],
)
def test_the_season_comes_from_the_calendar_or_the_values(project, times, values, season):
    profile = draft({"t": times, "v": values}).profile
    assert profile.season == season
    assert profile.window % season == 0


def test_an_untouched_draft_forecasts_series_of_any_level_through_blanks(project):
    steps = np.arange(102)
    truth = 100 + 0.5 * steps + PATTERN[steps % 12]
    levels = {"tiny": 1e-3, "plain": 1, "huge": 1e6}
    values = np.outer([*levels.values()], truth[:96]) * (1 + 0.003 * noise(288).reshape(3, -1))
    values[0, :20] = values[1, 93] = np.nan
    made = draft(
        {"g": np.repeat([*levels], 96), "t": [*months(96)] * 3, "v": values.ravel()}, group="g"
    )
    run = project.train(made.path, "train.steps=200", "engine=numpy")
    found = pd.DataFrame(api.forecast(run.folder, Path("t.csv")))
    for name, level in levels.items():
        own = found[found.g == name]
        assert own.t.tolist() == list(months(102)[96:])
        # The seasonal naive forecast misses a year's growth, which is 6.
        np.testing.assert_allclose(own.v / level, truth[96:], atol=1.5)


def test_a_window_of_one_season_starts_as_the_seasonal_naive_forecast(project):
    values = cycle(12, 38) + 1e7  # float32 would round these to whole numbers
    run = project.train(
        draft({"t": months(38), "v": values}).path, "train.steps=1", "train.optimizer.lr=1e-12"
    )
    np.testing.assert_allclose(
        api.forecast(run.folder, Path("t.csv"))["v"], values[-12:-6], rtol=1e-12
    )


@pytest.mark.slow
def test_the_draft_can_be_searched(project):
    made = draft({"t": months(108), "v": cycle(12, 108)})
    summary = api.search(made.path, api.Overrides(["search.trials=3", "train.steps=50"]))
    assert summary["metrics"]["test"]["next.r2"] > 0.8
    assert "seasonal naive on test" in Path(summary["report"]).read_text()
    assert api.forecast(Path(summary["run"]), Path("t.csv"))["t"][0] == "2010-01"


def test_missing_rows_and_a_season_that_does_not_fit_are_pointed_out(project):
    draft({"t": months(31).delete(9), "v": noise(30)}, events=(events := []))
    assert "jumps from `2001-09` to `2001-11`" in events[0].message
    assert "too short for its season of 12" in events[1].message


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"horizon": None}, "needs both `--time` and `--horizon`"),
        ({}, {"horizon": 0}, "cannot forecast 0 steps"),
        ({}, {"horizon": 20}, "has 60 rows, but a horizon of 20 needs 67"),
        ({}, {"time": "v"}, "must name different columns"),
        ({}, {"group": "shop"}, "no column `shop`"),
        ({}, {"test": Path("t.csv")}, "takes no `--test`"),
        ({"v": 3}, {}, "never varies"),
        ({"v": list("ab") * 30}, {}, "not a number"),
        ({"t": [*months(30)] * 2}, {}, "share their `t`"),
    ],
)
def test_what_cannot_be_forecast_is_refused(project, columns, options, message):
    with pytest.raises(NncliError, match=message):
        draft({"t": months(60), "v": noise(60)} | columns, **options)
    assert not Path("t.yaml").exists()
