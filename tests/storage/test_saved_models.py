"""These tests cover what a model file can hold, and when it is refused."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from nncli import api
from nncli.data.encoders import CategoryEncoder
from nncli.diagnostics import NncliError
from nncli.storage.model_file import ModelFile
from nncli.training.events import Evaluated

RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
model: {p: {type: dense, from: "reshape(x, [1])", units: 1}}
outputs: {y: p}
train: {steps: 100, optimizer: {type: sgd, lr: 100}}
"""


def test_a_diverged_run_is_refused_but_can_be_inspected(project):
    data = project.data(x=[1.0, 2, 3], y=[2.0, 4, 6])
    with pytest.raises(NncliError, match="the loss is"):
        project.train(RECIPE, out="run")
    for run in (Path("run"), Path(shutil.copy("run/model.safetensors", "alone.safetensors"))):
        for use in (api.predict, api.evaluate):
            with pytest.raises(NncliError, match=f"{run} diverged"):
                use(run, data)
        with pytest.raises(NncliError, match=f"{run} diverged"):
            api.export_onnx(run, Path("net.onnx"))
        assert api.open_for_inspection(run)
        (error,) = project.errors(RECIPE, f"load={run}")
        assert f"{run} diverged" in error.message


@pytest.mark.parametrize("valid", [[], ["data.valid=other.npz"]])
def test_a_run_that_blows_up_and_stays_finite_has_diverged_too(project, valid):
    data = project.data(x=[1.0, 2, 3], y=[2.0, 4, 6])
    project.data("other.npz", x=[4.0], y=[8.0])
    with pytest.raises(NncliError, match="the loss of the first batch grew"):
        project.train(RECIPE, "train={steps: 4, evaluate_every: 4}", *valid, out="run")
    with pytest.raises(NncliError, match="run diverged"):
        api.predict(Path("run"), data)
    assert not Path("run/best.safetensors").exists()


def test_ctrl_c_while_the_loss_explodes_leaves_a_diverged_model(project):
    data = project.data(x=[1.0, 2, 3], y=[2.0, 4, 6])

    def interrupt(event):
        if isinstance(event, Evaluated) and event.record["step"] == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(NncliError, match="the loss of the first batch grew"):
        api.train(project.recipe(RECIPE), out=Path("run"), callback=interrupt)
    with pytest.raises(NncliError, match="run diverged"):
        api.predict(Path("run"), data)


def test_classes_that_overflow_the_header_are_saved_beside_the_tensors(tmp_path):
    classes = tuple(f"{number:0>20000}" for number in range(1000))
    encoders = {"y": CategoryEncoder(("y",), (), (classes,), unknown=False, weights=None)}
    ModelFile({"w": np.ones(2)}, "recipe", encoders).write(path := tmp_path / "m.safetensors")
    with safe_open(path, "numpy") as file:
        assert len(file.metadata()["nncli"]) < 200
    read = ModelFile.read(path)
    assert (list(read.tensors), read.recipe, read.encoders) == (["w"], "recipe", encoders)


def test_any_array_and_any_text_survive_saving(tmp_path):
    tensors = {"t": np.arange(6.0).reshape(2, 3).T, "empty": np.ones((0, 2)), "n": np.array(3)}
    recipe = "train: caf\udce9.csv"  # a file name that is not UTF-8
    ModelFile(tensors, recipe, {}).write(path := tmp_path / "m.safetensors")
    read = ModelFile.read(path)
    assert read.recipe == recipe
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(read.tensors[name], tensor, strict=True)


def test_a_model_follows_the_umask_and_a_failed_write_leaves_it_whole(tmp_path):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / "m.safetensors", resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / ".m.safetensors.draft").mkdir()
    (tmp_path / ".m.safetensors.draft/.tmp").write_text("what a kill would leave")
    umask = os.umask(0o027)
    try:
        ModelFile({"w": np.ones(2)}, "recipe", {}).write(path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        with pytest.raises(OSError, match="File too large"):
            ModelFile({"w": np.ones(4096)}, "recipe", {}).write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        os.umask(umask)
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o640
    assert ModelFile.read(path).tensors["w"].tolist() == [1, 1]
