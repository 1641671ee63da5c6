"""These tests cover the options and output of `nncli generate`."""

from pathlib import Path

import numpy as np
import pytest

CYCLE = "größe [red]\x1b\n"


@pytest.fixture
def run(project):
    Path("t.txt").write_text(CYCLE * 30, encoding="utf-8")
    return project.train("""
        data:
          train: t.txt
          fields:
            x: {type: category, column: char, window: 8}
            y: {type: category, column: char, window: 8, offset: 1}
        model:
          embed: {type: embedding, units: 16}
          rnn: {type: rnn, units: 16}
          logits: {type: dense, units: $y.classes}
        outputs: {y: logits}
        train: {steps: 80, optimizer: {type: adam, lr: 0.03}}
    """).folder


def test_a_learned_text_is_continued_exactly(nncli, run):
    result = nncli("generate", run, "--prompt", "grö", "--steps", 23, "--top-k", 1)
    assert result.stdout_bytes.decode() == CYCLE * 2


def test_a_forecast_is_a_table(nncli, run):
    result = nncli("generate", run, "--data", "t.txt", "--steps", 2)
    assert result.stdout == "step,char\n1,g\n2,r\n"
    nncli("generate", run, "--data", "t.txt", "--steps", 3, "--out", "next.npz")
    assert np.load("next.npz")["char"].tolist() == list("grö")


def test_wrong_options_are_refused(nncli, run):
    for options in (["--prompt", "g", "--data", "t.txt"], ["--out", "a.csv"], ["--steps", 0]):
        assert not nncli("generate", run, *options, status=2).stdout
    assert "give 1 to" in nncli("generate", run, "--steps", 10**20, status=1).stderr
    assert "cannot be inf" in nncli("generate", run, "--temperature", "inf", status=1).stderr
