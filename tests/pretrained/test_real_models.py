"""These tests download real models, and compare them with the stored results of `transformers`."""

import shutil

import numpy as np
import pytest

from nncli import api
from tests.oracles.stored import read_cases, smooth_picture

pytestmark = pytest.mark.pretrained

REAL = read_cases("pretrained")
OUTPUTS = {"states": "net[..., ::64]", "logits": "net.logits[:, ::1000]", "pooled": "net.pooled"}


def differences(project, name, expected):
    """Return the largest difference of each output, and the output's largest size."""
    inputs = {key: expected[key] * 1.0 for key in ("x", "n") if key in expected}
    data = project.data(**inputs or {"x": smooth_picture()})
    node = {"type": "pretrained", "source": f"hf://{name}", **({"lengths": "n"} if inputs else {})}
    recipe = {
        "engine": "numpy",
        "data": {"train": "data.npz", "fields": {key: {"type": "number"} for key in inputs or "x"}},
        "model": {"net": node},
        "outputs": {key: value for key, value in OUTPUTS.items() if key in expected},
    }
    run = project.train(recipe).folder
    found, sizes = api.predict(run, data), {}
    shutil.rmtree(run)
    for key in recipe["outputs"]:
        real = ...
        if inputs and key != "pooled":
            real = np.arange(expected["x"].shape[1]) < expected["n"][:, None]
        sizes[key] = abs(found[key] - expected[key])[real].max(), abs(expected[key][real]).max()
    return sizes


@pytest.mark.parametrize("name", REAL)
def test_outputs_match(project, name):
    for key, (difference, _) in differences(project, name, REAL[name].data).items():
        assert difference < 1e-4, key
