"""These tests follow windows and padding through training, saving, evaluation and prediction."""

import numpy as np
import pytest

from nncli import api

PERSISTENCE = """
    dtype: float64
    data:
      train: data.npz
      split: {valid: 0.5}
      fields:
        x: {type: number, column: v, window: 3, normalize: standard}
        y: {type: number, column: v, window: 2, offset: 3, like: x}
    model:
      gain: {type: param, shape: [2]}
      next: x[-1] + 0 * gain
    outputs: {y: next}
    train: {steps: 1}
"""


def test_a_forecast_is_scored_and_predicted_in_the_columns_units(project):
    project.data(v=10.0 * np.arange(20))
    run = project.train(PERSISTENCE)
    # Repeating the last value of a ramp is short by 10, then by 20.
    assert run.summary["metrics"]["valid"]["y.mae"] == pytest.approx(15)
    new = project.data("new.npz", v=10.0 * np.arange(9), t=np.arange(9))
    scores = api.evaluate(run.folder, new)
    assert (scores["rows"], scores["metrics"]["y.rmse"]) == (3, pytest.approx(np.sqrt(250)))
    columns = api.predict(run.folder, new, keep=["t"])
    assert columns["t"].tolist() == list(range(2, 9))
    np.testing.assert_allclose(columns["y"], 10.0 * np.arange(2, 9).repeat(2).reshape(7, 2))


def test_windows_are_predicted_in_the_files_order(project):
    project.data(v=np.arange(12.0), t=np.arange(12), g=np.zeros(12, int))
    run = project.train(PERSISTENCE, "data.order=t", "data.group=g")
    # Two series, interleaved and newest first. The last two steps of each end a window of three.
    t, g = np.array([3, 3, 2, 2, 1, 1, 0, 0]), np.array([0, 1] * 4)
    columns = api.predict(run.folder, project.data("new.npz", v=10 * g + t, t=t, g=g), keep=["t"])
    assert columns["t"].tolist() == [3, 3, 2, 2]
    np.testing.assert_allclose(columns["y"][:, 0], [3, 13, 2, 12])


def test_a_tokens_target_is_scored_up_to_its_first_padding(project):
    (project.folder / "t.csv").write_text("y\na a b\na\n")
    run = project.train("""
        dtype: float64
        data: {train: t.csv, fields: {y: {type: tokens}}}
        model:
          gain: {type: param, shape: [3, 4]}
          logits: log([1, 1, 6, 2]) + 0 * gain
        outputs: {y: logits}
        train: {steps: 1}
    """)
    metrics = api.evaluate(run.folder)["metrics"]
    assert metrics["y.accuracy"] == 3 / 5
    assert metrics["loss"] == pytest.approx(-(3 * np.log(0.6) + np.log(0.2) + np.log(0.1)) / 5)
    assert api.predict(run.folder, project.folder / "t.csv")["y"].tolist() == [["a"] * 3] * 2


LENGTHS = """
    data:
      train: t.csv
      group: g
      fields:
        text: {type: tokens, window: 2}
        y: {type: number}
    model:
      gain: {type: param, shape: [1]}
      out: gain * sum(text.length)
    outputs: {y: out}
    train: {steps: 1}
"""


@pytest.mark.parametrize(("pad", "lengths"), [("false", [[1, 3], [3, 2]]), ("true", [2, 1])])
def test_length_counts_each_texts_tokens_or_with_pad_the_rows(project, pad, lengths):
    (table := project.folder / "t.csv").write_text("g,text,y\np,a,0\np,a b c,0\np,a b,0\nq,a,0\n")
    run = project.train(LENGTHS, f"data.fields.text.pad={pad}")
    assert api.predict(run.folder, table, outputs=["n=text.length"])["n"].tolist() == lengths


@pytest.mark.parametrize("source", ["absent.csv", "absent.npz"])
def test_a_padded_recipe_is_checked_without_its_data(project, source):
    field = "data.fields.text={type: number, window: 4, pad: true}"
    assert project.errors(LENGTHS, field, f"data.train={source}", data=False) == []
    past_the_window = (field, f"data.train={source}", "model.out=gain * sum(text[4])")
    assert len(project.errors(LENGTHS, *past_the_window, data=False)) == 1


def test_an_empty_text_trains_through_attention(project):
    (project.folder / "texts.csv").write_text("text,y\n,a\nsome words,b\n")
    recipe = """
        data: {train: texts.csv, fields: {text: {type: tokens}, y: {type: category}}}
        model:
          words: {type: embedding, units: 2}
          attend: {type: attention, lengths: text.length}
        outputs: {y: "attend[0]"}
        train: {steps: 2}
    """
    run = project.train(recipe)
    assert run.summary["steps"] == 2 and np.isfinite(run.summary["metrics"]["train"]["loss"])
    assert all(np.isfinite(tensor).all() for tensor in run.tensors.values())
