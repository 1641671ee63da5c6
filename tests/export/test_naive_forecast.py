"""These tests compare the report's seasonal naive forecast with errors worked out by hand."""

import re
from pathlib import Path

import pytest

RECIPE = """
data:
  train: t.csv
  split: {test: 4, look_back: true}
  season: 3
  blanks: mask_all
  fields:
    x: {type: number, column: v, window: 7, normalize: standard}
    y: {type: number, column: v, window: 4, offset: 7, normalize: minmax}
model: {guess: {type: dense, units: 4}}
outputs: {y: guess}
train: {steps: 1}
"""
VALUES = [1, 2, 3, 4, 5, 6, 7, 8, 10, 20, 30, 40, "", 60, 41, 33, "", 47]


@pytest.mark.parametrize(
    ("season", "title", "error"),
    [(3, "seasonal naive", (1 + 13 + 7) / 3), (1, "naive", (19 + 27 + 13) / 3)],
)
def test_the_last_known_cycle_is_scored_on_the_models_rows(project, season, title, error):
    """With a season of 3 the guesses are 40, 20 (from the cycle before the blank), 60 and 40."""
    Path("t.csv").write_text("n,v\n" + "".join(f"{n},{v}\n" for n, v in enumerate(VALUES)))
    page = Path(project.train(RECIPE, f"data.season={season}", html=True).summary["report"])
    text = page.read_text()
    assert f">{title} on test</th></tr>" in text
    (last,) = re.findall(r"<td>y\.mae</td>.*?>([^<]*)</td></tr>", text)
    assert float(last) == pytest.approx(error, rel=1e-3)
