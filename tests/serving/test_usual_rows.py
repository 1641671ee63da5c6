"""These tests compare the server's encoding of usual requests with that of the general reader."""

import random
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("starlette")
pytest.importorskip("httpx")

import nncli
from nncli.serving.cells import RequestCells
from tests.serving.servers import assert_same, invoke, served

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore::nncli.NncliWarning")]

ROWS = [
    {
        "size": n * 1.5,
        "code": f"{n % 7:03}",
        "day": f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}" if n % 9 else None,
        "age": n % 11 or None,
        "same": 4,
        "rare": int(n == 5),
        "time": f"2024-01-{n % 28 + 1:02}T{n % 24:02}:30:00",
        "monday": f"2024-01-{n % 4 * 7 + 1:02}",
        "vip": [True, False, None][n % 3],
        "town": "abcde"[n % 5] if n != 7 else None,
        "never": None,
    }
    for n in range(40)
]
ODD = {
    "size": [None, -110, 170, -118, 176, 1e39, "3", True],
    "code": ["7", 7, None, " 003"],
    "day": ["2025-06-01T13:00:00.250", "1990-01-01", "", "4 March 2024"],
    "same": [5, None],
    "rare": [1, 0.5],
    "monday": ["2024-01-10T06:00", None],
    "vip": [1, "TRUE", "yes"],
    "town": ["f", None],
    "never": [1, "x"],
}


def trained(project, options, data=""):
    lines = (",".join("" if x is None else str(x) for x in row.values()) for row in ROWS)
    table = [",".join([*ROWS[0], "y"]), *(f"{line},{n + 10}" for n, line in enumerate(lines))]
    Path("t.csv").write_text("\n".join(table))
    return project.train(f"""
        engine: numpy
        data:
          train: t.csv
          split: {{folds: 2}}
          fields: {{x: {{type: features, categories: [code], {options}}}, y: {{type: number}}}}
          {data}
        model: {{out: {{type: dense, from: x, units: 1}}}}
        outputs: {{y: out}}
        train: {{steps: 1}}
    """).folder


@pytest.mark.parametrize("options", ["", "normalize: robust, flags: true, bins: 4, one_hot: 3"])
def test_a_usual_request_has_the_reader_s_values_and_no_warning(project, options):
    changes = [{}] * 20 + [{name: x} for name, cells in ODD.items() for x in cells]
    choose, usual = random.Random(0), []
    with served(trained(project, options)) as client:
        predictor = client.model.predictor
        for change in changes:
            cells = RequestCells([x | change for x in choose.sample(ROWS, 2)], predictor.columns)
            if (parsed := predictor._usual.parsed(cells)) is None:
                continue
            usual.append(change)
            rows, warnings = predictor._read([cells], predictor.encoders)
            assert warnings == []
            tensors = predictor._usual.encoded(parsed)
            for name, expected in rows._arrays.items():
                np.testing.assert_array_equal(tensors[name], expected, name, strict=True)
    assert usual.count({}) > 5 and len(usual) - usual.count({}) > 2


def test_a_marker_within_the_training_range_is_a_blank(project):
    run = trained(project, "flags: true", "missing: ['3']")
    with served(run) as client:
        rows = [ROWS[1] | {"age": x} for x in (3, None)]
        assert_same(response := invoke(client, rows), nncli.load(run).predict(rows))
    marked, blank = response.json()["predictions"]
    assert marked == blank
