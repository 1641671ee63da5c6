"""This module keeps answers of PyTorch and scikit-learn in files, so that tests need neither.

To ask again, install both and run `python -m tests.oracles.ask_NAME` from the repository's root.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

_GROUPS = ("data", "start", "end")


@dataclass
class Case:
    recipe: dict
    answers: dict
    """Plain numbers, such as each step's loss."""
    data: dict = field(default_factory=dict)
    start: dict = field(default_factory=dict)
    """The tensors before training, and in `end` after it."""
    end: dict = field(default_factory=dict)

    def train(self, project, *sets):
        data = {k: x.astype(float) if x.dtype.kind == "f" else x for k, x in self.data.items()}
        project.data(**data)
        loads = {"load": project.weights(self.start).name} if self.start else {}
        sets = ("data.allow_leaks=true", *sets)  # the oracles score the training rows
        return project.train({"dtype": "float64", **self.recipe, **loads}, *sets)

    def assert_followed_by(self, run):
        tensors = run.tensors
        assert _layout(tensors) == _layout(self.end)
        for name, expected in self.end.items():
            np.testing.assert_allclose(tensors[name], expected, rtol=0, atol=1e-7, err_msg=name)
        for split, losses in self.answers["losses"].items():
            found = [record[split]["loss"] for record in run.log]
            np.testing.assert_allclose(found, losses, rtol=0, atol=1e-7, err_msg=split)


def _layout(tensors):
    return {name: (array.shape, array.dtype) for name, array in tensors.items()}


def _path(name):
    return Path(__file__).with_name(f"{name}.safetensors")


def write_cases(name, cases):
    """Cases share much, so equal arrays are stored once."""
    arrays, places = {}, {}

    def place(array):
        array = np.asarray(array, order="C")
        key = places.setdefault((array.dtype, array.shape, array.tobytes()), str(len(places)))
        arrays[key] = array
        return key

    index = {
        title: vars(case)
        | {group: {k: place(x) for k, x in getattr(case, group).items()} for group in _GROUPS}
        for title, case in cases.items()
    }
    _path(name).write_bytes(save(arrays, {"cases": json.dumps(index, separators=(",", ":"))}))


def read_cases(name):
    with safe_open(_path(name), "numpy") as file:
        index = json.loads(file.metadata()["cases"])
        for case in index.values():
            for group in _GROUPS:
                case[group] = {k: file.get_tensor(place) for k, place in case[group].items()}
    return {title: Case(**case) for title, case in index.items()}


def smooth_picture():
    """Return one picture for the real models, which needs no stored pixels."""
    down, across, channel = np.indices((224, 224, 3))
    return np.sin(down / 17 + across * (channel + 1) / 29)[None].astype(np.float32)
