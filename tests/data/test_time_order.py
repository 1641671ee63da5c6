"""These tests cover sorting by time. In each table `v` is a label's index in time order."""

import calendar
from datetime import date, datetime, timedelta

import numpy as np
import pytest

pytestmark = pytest.mark.extended

FIELDS = {"v": {"type": "number"}}
WINDOWS = {"v": {"type": "number", "window": 2}}
MONTHS = [date(year, month, 1) for year in (1999, 2000, 2001) for month in range(1, 13)]
DAYS = [date(2015, 1, 1) + timedelta(day) for day in range(70)]
HOURS = [datetime(2015, 12, 31) + timedelta(hours=hour) for hour in range(48)]
QUARTERS = [(year, quarter) for year in (2009, 2010, 2011) for quarter in (1, 2, 3, 4)]
WEEKS = [(date(2020, 1, 1) + timedelta(7 * week)).isocalendar()[:2] for week in range(70)]


def raw_text(times, *formats):
    return [[time.strftime(each) for time in times] for each in formats]


def filled(pairs, *formats):
    return [[each.format(*pair, pair[0] % 100) for pair in pairs] for each in formats]


EVEN = [
    *raw_text(MONTHS, "%b-%y", "%B %y", "%y-%b", "%Y %b", "%b'%y", "%b%Y", "%m/%Y", "%YM%m"),
    *raw_text(MONTHS, "%Y/%m", "%m-%Y", "%m.%Y", "%Y.%m", "%Y%m", "%m%Y", "%m/%y", "%Y年%m月"),
    *filled([(x.year, x.month) for x in MONTHS], "{}-{}", "{1}/{0}", "{}.{}", "{}{}"),
    *raw_text(DAYS, "%b-%d", "%d %B", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%j", "%d/%m"),
    *raw_text(MONTHS[:12], "%b", "%B"),
    *raw_text(HOURS, "%Y%m%d%H", "%Y%m%d%H%M%S", "%Y-%m-%dT%Hh"),
    *raw_text(HOURS[:24], "%H:%M", "%I:%M %p", "%I%p", "%H:%M:%S.%f"),
    *filled(QUARTERS, "Q{1} {0}", "{}Q{}", "{}-Q{}", "{1}Q{2:02}", "FY{2:02} Q{1}", "{}.{}"),
    *raw_text(DAYS, "%y%m%d"),
    *filled(WEEKS, "{1:02}.{0}", "{}-W{}", "{}W{:02}", "week {1}, {0}", "{}{:02}"),
    *filled([(n,) for n in range(1, 13)], "week {}", "t{}", "Day-{}", "{}:00", "run 3 step {}"),
    [f"day {n}" for n in range(-3, 4)],
    ["t-2", "t-1", "t+0", "t+1"],
    ["1 day", "2 days", "3 days"],
    ["30 min", "1 h", "90 min", "2 h"],
    ["12 PM", "1 PM", "2 PM"],
    ["1st", "2nd", "3rd", "4th"],
    ["t=0.25", "t=0.5", "t=0.75", "t=1"],
    ["59:58", "59:59", "1:00:00", "1:00:01"],
    ["1998/99", "1999/00", "2000/01"],
    [f"{season}.{episode}" for season in (1, 2) for episode in range(1, 13)],
    ["wave A", "wave B", "wave C"],
    [date(year, 1, 1).strftime("%d-%b-%y") for year in range(1950, 2010)],
]


def table(labels, order=None):
    places = range(len(labels)) if order is None else order
    return "t\tv\n" + "".join(f"{labels[place]}\t{place}\n" for place in places)


@pytest.mark.parametrize("labels", EVEN, ids=[each[-1] for each in EVEN])
def test_times_are_sorted_and_have_no_gaps(load, labels):
    count = len(labels)
    shuffled = np.random.default_rng(1).permutation(count)
    for order in (range(count), range(count)[::-1], shuffled):
        data = load(table(labels, order), WINDOWS, order="t", separator="\t")
        assert data("v").tolist() == [[place, place + 1] for place in range(count - 1)]


@pytest.mark.parametrize(
    "labels",
    [
        ["Nov-15", "Dec-15", "Jan-16", "Apr-16"],
        ["Jan-30", "Feb-02", "Feb-03"],
        ["S1E9", "S1E10", "S2E1"],
        ["v1.2", "v1.10", "v2.0"],
        ["0.05", "0.10", "0.9", "1"],
        *raw_text(MONTHS, "%m.%y", "%m%y", "%y%m", "%d%m%y", "%m%d%y"),
        *raw_text(DAYS, "%d.%m", "%d%m%y"),
        *raw_text([date(year, 1, 1) for year in range(1995, 2006)], "%y", "FY%y"),
        [*range(11), *range(50, 100)],
    ],
)
def test_a_sorted_file_settles_what_could_be_read_in_two_ways(load, labels):
    data = load(table(labels), FIELDS, order="t", separator="\t")
    assert data("v").tolist() == list(range(len(labels)))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["low", "medium", "high"], "no known order: it holds `low`, `medium`, `high`"),
        (["L", "M", "H"], "no known order"),
        (list(calendar.day_abbr), "no known order"),
        (["baseline", "week 2", "week 10"], "no known order"),
        (["3 days", "2 months"], "no known order"),
        (["300 BC", "200 BC"], "no known order"),
        (["3 days ago", "2 days ago"], "no known order"),
        (["t-3", "t-2", "t-1"], "no known order"),
        (["Dez-15", "Jan-16", "Mär-16"], "no known order"),
        (["hour 9 day 1", "hour 1 day 2"], "no known order"),
        (["Mar-02", "Jan-03", "Feb-01", "Jan-09"], "differ in their order"),
        (["22:00", "23:00", "0:00", "1:00"], "row 4 of train.csv: column `t` starts again at `0:"),
        (["11:00", "12:00", "1:00"], "starts again at `1:00`"),
        (["Nov", "Dec", "Jan", "Feb"], "starts again at `Jan`"),
        (["Feb", "Jan", "Dec"], "starts again at `Dec`"),
        ([*(f"{day}.12" for day in range(22, 32)), "01.01"], "starts again at `01.01`"),
        (["week 51", "week 52", "week 1"], "starts again"),
        ([*(f"{day:02}/03/2023" for day in range(1, 13)), "04/25/2023"], "day or its month first"),
    ],
)
def test_what_has_no_known_order_is_refused(load, labels, words):
    assert words in load(table(labels), FIELDS, order="t", separator="\t").error


@pytest.mark.parametrize("step", [1, 0.01, 0.25, 101])
@pytest.mark.parametrize("start", [0, 1.01, 101, 100_101])
def test_shuffled_numbers_are_sorted_as_numbers(load, start, step):
    labels = (start + step * np.arange(30)).round(2)
    data = load(table(labels, np.random.default_rng(0).permutation(30)), FIELDS, order="t")
    assert data("v").tolist() == list(range(30))


def test_date_format_settles_an_ambiguous_column(load):
    labels = ["Feb-01", "Mar-02", "Jan-03", "Jan-09"]
    data = load(table(labels, [1, 2, 0, 3]), FIELDS, order="t", date_format="%b-%y")
    assert data("v").tolist() == [0, 1, 2, 3]


def test_a_new_file_is_read_in_its_order(load, write):
    data = load(table(*raw_text(MONTHS, "%b-%y")), WINDOWS, order="t")
    rows = data.read(write(table(["Nov-19", "Dec-19", "Jan-20"], [2, 0, 1])), predicting=True)
    assert sorted(data("v", rows).tolist()) == [[0, 1], [1, 2]]
