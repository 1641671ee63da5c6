"""These tests run `generate` on models whose continuations can be derived."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError


def trained(project, source, fields, outputs, **data):
    """The outputs are expressions, so there is nothing to learn."""
    recipe = {
        "dtype": "float64",
        "data": {"train": source, "fields": fields, **data},
        "model": {"unused": {"type": "param", "shape": [1]}},
        "outputs": {name: f"{value} + 0 * unused[0]" for name, value in outputs.items()},
        "train": {"steps": 1},
    }
    return project.train(recipe).folder


def table(name, header, *rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return Path(name)


def number(column="v", **options):
    return {"type": "number", "columns" if isinstance(column, list) else "column": column} | options


def character(**options):
    return {"type": "category", "column": "char"} | options


@pytest.fixture
def ramp(project):
    return project.data(v=np.arange(12.0))


@pytest.mark.parametrize(
    ("target", "output"),
    [
        ({"offset": 2}, "sum(x)"),
        ({"offset": 1, "window": 2}, "cumsum(x)"),
        ({"offset": 2, "window": 3}, "x @ [[1, 1, 2], [1, 2, 3]]"),
        ({"offset": 3}, "x @ [1, 2]"),
    ],
    ids=["next row", "shifted window", "horizon", "gap"],
)
def test_fibonacci_numbers_by_each_layout_of_target(project, ramp, target, output):
    run = trained(project, ramp.name, {"x": number(window=2), "y": number(**target)}, {"y": output})
    columns = api.forecast(run, project.data("new.npz", v=[0, 1, 1, 2]), steps=7)
    assert {name: x.tolist() for name, x in columns.items()} == {
        "step": [1, 2, 3, 4, 5, 6, 7],
        "v": [3, 5, 8, 13, 21, 34, 55],
    }


def test_a_target_is_fed_back_through_the_inputs_own_scaling(project):
    project.data(v=[0.0, 4.0] * 3)  # the mean and the deviation are 2, and the range is 4
    fields = {
        "x": number(window=2, normalize="standard"),
        "y": number(offset=2, normalize="minmax"),
    }
    run = trained(project, "data.npz", fields, {"y": "(2 * x[-1] + 2 + 10) / 4"})
    np.testing.assert_allclose(api.forecast(run, Path("data.npz"), steps=3)["v"], [14, 24, 34])


def test_several_columns_and_targets_are_matched_by_name(project):
    rows = table("t.csv", "a,b,c,d", (0, 0, 0, 0), (0, 0, 0, 0), (1, 2, 3, 0))
    fields = {
        "x": number(["a", "b", "c"], window=2),
        "y": number(["c", "a"], offset=2),
        "b": number("b", offset=2),
        "d": number("d", offset=2),
    }
    run = trained(project, "t.csv", fields, {"y": "x[-1, :2]", "b": "x[-1, 2]", "d": "-x[-1, 0]"})
    columns = api.forecast(run, rows, steps=3)
    assert [columns[name].tolist() for name in "abcd"] == [
        [2, 3, 1],
        [3, 1, 2],
        [1, 2, 3],
        [-1, -2, -3],
    ]


def test_an_array_column_keeps_its_shape(project):
    data = project.data(v=np.arange(18.0).reshape(3, 2, 3))
    fields = {"x": number(window=2, shape=[6]), "y": number(offset=2)}
    run = trained(project, data.name, fields, {"y": "reshape(2 * x[1] - x[0], [2, 3])"})
    expected = np.arange(18.0, 30).reshape(2, 2, 3)
    np.testing.assert_array_equal(api.forecast(run, data, steps=2)["v"], expected, strict=True)


def test_each_group_is_continued_in_its_order(project):
    rows = [("b", 3, 30), ("a", 2, 2), ("b", 1, 10), ("a", 1, 1), ("b", 2, 20), ("a", 0, 0)]
    fields = {"x": number(window=2), "y": number(offset=2), "g": {"type": "category"}}
    table("t.csv", "g,t,v", *rows)
    run = trained(project, "t.csv", fields, {"y": "x[1] + 1 + 9 * g"}, group="g", order="t")
    columns = api.forecast(run, Path("t.csv"), steps=4)
    assert columns["g"].tolist() == list("bbbbaaaa")
    assert columns["v"].tolist() == [40, 50, 60, 70, 3, 4, 5, 6]
    with pytest.raises(NncliError, match=r"series `a` in new\.csv has 1 row to continue.* needs 2"):
        api.forecast(run, table("new.csv", "g,t,v", *rows[1:3]))


def test_other_columns_come_from_the_rows_that_follow(project):
    past = [(f"2024-01-0{day}", "off", 0) for day in range(1, 5)]
    table("t.csv", "day,sale,v", *past[:3], ("2024-01-04", "on", 1))
    fields = {
        "x": number(window=2),
        "known": {"type": "features", "columns": ["sale", "day"], "offset": 2},
        "y": number(offset=2),
    }
    run = trained(project, "t.csv", fields, {"y": "x[1] + 1 + 100 * known[1]"}, order="day")
    future = [("2024-01-05", "on", ""), ("2024-01-06", "off", ""), ("2024-01-07", "on", "")]
    new = table("new.csv", "day,sale,v", *past, *future)
    columns = api.forecast(run, new)
    assert columns["v"].tolist() == [101, 102, 203]
    assert columns["day"].tolist() == [day for day, *_ in future]
    with pytest.raises(NncliError, match=r"`sale`, which no target predicts.* 3 rows ahead"):
        api.forecast(run, new, steps=4)


def test_dates_are_read_as_in_training(project):
    table("t.csv", "day,v", ("13/01/2024", 0), ("15/01/2024", 1))  # the deviation is one day
    day = {"type": "features", "column": "day", "offset": 1}
    run = trained(
        project, "t.csv", {"x": number(), "d": day, "y": number(offset=1)}, {"y": "x + d[0]"}
    )
    new = table("new.csv", "day,v", ("01/02/2024", 0), ("02/02/2024", ""), ("03/02/2024", ""))
    assert api.forecast(run, new)["v"].tolist() == [19, 19 + 20]


def test_errors_name_their_cause(project, ramp):
    fields = {"x": number(window=3), "y": number(offset=3)}
    run = trained(project, ramp.name, fields, {"y": "x[-1]**2"})
    with pytest.raises(NncliError, match=r"row 4 of t\.csv: column `v` is blank"):
        api.forecast(run, table("t.csv", "t,v", (0, 1), (1, 1), (2, ""), (3, 1)))
    with pytest.raises(NncliError, match="`y` is not finite at step 8"):  # 11**256 is 4e266
        api.forecast(run, ramp, steps=20)
    with pytest.raises(NncliError, match="continues `v`, which is not a single text"):
        api.generate_text(run, "1")
    fields["y"] = number(offset=2)
    with pytest.raises(NncliError, match="nothing to feed back"):
        api.forecast(trained(project, ramp.name, fields, {"y": "x[0]"}), ramp)


def test_labels_are_forecast_within_their_own_columns(project):
    rows = table("t.csv", "p,q", ("a", "y"), ("b", "z"), ("a", "y"))
    field = {"type": "category", "columns": ["p", "q"], "unknown": True}
    # Each column favours the unknown class, then the other column's, then a change.
    logits = "[[0, 0, 2, 2, 3], [2, 2, 0, 0, 3]] - one_hot(x, 5)"
    run = trained(project, "t.csv", {"x": field, "y": field | {"offset": 1}}, {"y": logits})
    columns = api.forecast(run, rows, steps=3)
    assert ("".join(columns["p"]), "".join(columns["q"])) == ("bab", "zyz")


@pytest.fixture
def digits(project):
    Path("t.txt").write_text("0123456789\n" * 2)
    return "t.txt"


def text(run, *arguments, **options):
    return "".join(api.generate_text(run, *arguments, **options))


@pytest.mark.parametrize("prompt", ["7", "271", "2718", "314159"])
def test_a_prompt_of_any_length_gets_the_last_window(project, digits, prompt):
    fields = {"x": character(window=4), "y": character(window=4, offset=1)}
    run = trained(project, digits, fields, {"y": "one_hot(cumsum(x - 1) % 10 + 1, 11)"})
    expected = prompt
    for _ in range(8):
        expected += str(sum(map(int, expected[-4:])) % 10)
    assert prompt + text(run, prompt, steps=8, temperature=0) == expected


@pytest.mark.parametrize(
    ("target", "logits"),
    [
        ({"offset": 4}, "one_hot(x[0], 11)"),
        ({"window": 4, "offset": 1}, "one_hot(flip(x), 11)"),
        ({"window": 4, "offset": 1}, "one_hot(x[0] + 0 * x, 11) + 0.01 * one_hot(x[3], 11)"),
    ],
)
def test_a_model_that_is_not_causal_needs_a_full_window(project, digits, target, logits):
    fields = {"x": character(window=4), "y": character(**target)}
    run = trained(project, digits, fields, {"y": logits})
    assert text(run, "1234", steps=5, top_k=1) == "12341"
    for prompt in ("", "12"):
        with pytest.raises(NncliError, match="too short: the model needs 4 characters"):
            api.generate_text(run, prompt)
    with pytest.raises(NncliError, match="character 2 of the prompt, 'é', was never seen"):
        api.generate_text(run, "1é23456")


def test_words_are_split_and_joined_by_spaces(project):
    table("t.csv", "word", ["one"], ["three"], ["two"])
    word = {"type": "category", "column": "word"}
    fields = {"x": word | {"window": 1}, "y": word | {"offset": 1}}
    run = trained(project, "t.csv", fields, {"y": "one_hot((x[0] + 2) % 3, 3)"})
    assert text(run, "three one", steps=3, temperature=0) == " two three one"


@pytest.fixture
def dice(project):
    Path("t.txt").write_text("abc")
    fields = {"x": character(window=1), "y": character(offset=1)}
    return trained(project, "t.txt", fields, {"y": "log([1, 2, 5]) + 0 * x[0]"})


@pytest.mark.extended
@pytest.mark.parametrize(
    ("options", "odds"),
    [({}, [1, 2, 5]), ({"temperature": 0.5}, [1, 4, 25]), ({"top_k": 2}, [0, 2, 5])],
)
def test_draws_follow_the_odds(dice, options, odds):
    counts, shares = Counter(text(dice, steps=1500, **options)), np.divide(odds, sum(odds))
    errors = np.abs([counts[label] / 1500 for label in "abc"] - shares)
    assert (errors <= 4 * np.sqrt(shares * (1 - shares) / 1500)).all()


def test_the_seed_decides_the_text(dice):
    first, again, other = (text(dice, "a", steps=40, seed=seed) for seed in (1, 1, -2))
    assert first == again != other


@pytest.mark.filterwarnings("error")
def test_a_short_prompt_for_a_noisy_model_gives_no_numpy_warning(project):
    Path("t.txt").write_text("abcabcabcabc")
    fields = {"x": character(window=3), "y": character(window=3, offset=1)}
    logits = "100 * one_hot((x + 1) % 3, 3) + random_normal([3, 3])"
    run = trained(project, "t.txt", fields, {"y": logits})
    assert "".join(api.generate_text(run, "a", steps=4, temperature=0)) == "bcab"
