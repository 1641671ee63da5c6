"""What never varied in training has no effect in an exported file either."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

TRAINING = {
    "a": ["0", "1", "2", "3"],
    "fee": ["5"] * 4,
    "shop": ["p"] * 4,
    "monday": ["2024-01-01", "2024-02-05", "2024-06-03", "2024-09-02"],
    "day": ["2024-01-01"] * 4,
    "colour": ["red", "red", "red", "blue"],
}
NEW = {
    "a": ["1"] * 4,
    "fee": ["5", "250000", "-3", "5"],
    "shop": ["p", "q", "", "p"],
    "monday": ["2024-02-05", "2024-02-05 15:00", "2024-02-05", "2024-02-08"],
    "day": ["2024-01-01", "2030-07-04", "", "2024-01-01"],
    "colour": ["red", "red", "red", "green"],
}


def table(name, columns):
    Path(name).write_text("\n".join(map(",".join, [columns, *zip(*columns.values(), strict=True)])))
    return Path(name)


def test_constant_columns_have_no_effect(project, exported):
    fields = {
        "x": {"type": "features", "columns": list(TRAINING)},
        "raw": {"type": "number", "columns": ["a", "fee"]},
    }
    recipe = {
        "data": {"train": str(table("t.csv", TRAINING)), "fields": fields},
        "model": {"out": {"type": "dense", "from": "concat(x, raw)", "units": 2}},
        "outputs": {"out": "out"},
        "loss": "sum(out**2)",
        "train": {"steps": 1},
    }
    model = exported(project.train(recipe).folder)
    model.check(table("new.csv", NEW), NEW, batches=[4])
    out = model(**model.feeds({name: np.array(x) for name, x in NEW.items()}))["out"]
    assert_allclose(out[1:3], out[[0, 0]], rtol=1e-6)
