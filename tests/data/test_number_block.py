"""A few rows, whose numbers are encoded as one matrix, must give what column by column gives."""

import numpy as np
import pytest

from nncli.data.dataset import InMemory
from nncli.diagnostics import NncliError, Report
from nncli.inference.opening import open_model

RECIPE = """
    data:
      train: t.csv
      fields:
        x: {type: features, normalize: %s, flags: true, bins: 4, one_hot: 2}
        y: {type: number}
    model:
      out: {type: dense, from: x, units: 1}
    outputs: {y: out}
    train: {steps: 1}
"""
NEW = {
    "a": [0.5, -40.0, None, 0, 29],
    "gaps": [3, None, 1e30, 7.25, 2],
    "kind": ["k0", "k1", "new", None, "k2"],
    "constant": [4, 5, None, 4, 4],
    "side": ["l", "r", None, "middle", "r"],
    "day": ["2024-01-03", "2024-02-01", None, "2024-01-09", "2024-01-10"],
    "flag": ["0", "1", "NA", "1", "0"],
}


@pytest.mark.parametrize("normalize", ["robust", "standard"])
def test_values_layout_and_messages_are_the_same(project, monkeypatch, normalize):
    lines = [
        f"{n**1.5},{n if n % 4 else ''},k{n % 3},4,{'lr'[n % 2]},2024-01-{n + 1:02},{n % 2},{n}"
        for n in range(30)
    ]
    (project.folder / "t.csv").write_text("\n".join([",".join([*NEW, "y"]), *lines]))
    saved = open_model(project.train(RECIPE % normalize).folder, Report())
    spec = saved.encoders["x"].spec("x")

    def read():
        rows = saved.read(InMemory(NEW), ["x"], report := Report(), predicting=True)
        arrays = []
        for each in (spec, *spec.parts):
            arrays.append(np.empty((5, *each.shape), "int64" if each.classes else "float32"))
            rows.gather(each.name, np.arange(5), arrays[-1])
        errors = []
        for bad in ({"a": [np.inf] * 5}, {"gaps": ["x"] * 5, "flag": ["y"] * 5}, {"a": [None] * 5}):
            with pytest.raises(NncliError) as caught:
                saved.read(InMemory(NEW | bad), ["x"], Report(), predicting=True)
            errors.append(str(caught.value))
        owners = {
            k: [x for x, width in own for _ in range(width)] for k, own in rows.layout.items()
        }
        return [x.tolist() for x in arrays], owners, report.diagnostics, errors

    as_matrix = read()
    monkeypatch.setattr("nncli.data.encoders.features.MOST_ROWS", 0)
    assert as_matrix == read()
    assert len(as_matrix[2]) == 3  # far outside the range, constant, and never seen
