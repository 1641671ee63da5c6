"""Masks, labels, lists and tags train as in PyTorch, and score as in scikit-learn and seqeval."""

from pathlib import Path

import pytest

import nncli
from tests.oracles.stored import read_cases
from tests.tiny_tokenizers import json_lines

CASES = read_cases("fields")


@pytest.mark.parametrize("name", CASES)
def test_training_and_scores_agree(project, name):
    case, sets = CASES[name], []
    if rows := case.answers.get("rows"):
        Path("rows.jsonl").write_text(json_lines(**rows))
        sets = ["data.train=rows.jsonl", "data.valid=rows.jsonl"]
    run = case.train(project, *sets)
    case.assert_followed_by(run)
    scores = run.summary["metrics"]["valid"]
    assert nncli.load(run.folder).evaluate() == scores
    assert scores == pytest.approx(case.answers["scores"] | {"loss": scores["loss"]}, rel=1e-7)
