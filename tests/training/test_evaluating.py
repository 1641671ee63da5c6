"""These tests check which nodes `train.evaluating` reaches, in each kind of container."""

import numpy as np
import pytest

DROP = {"type": "dropout", "rate": 1}


def passed(project, nodes, *evaluating):
    """Return which of the three elements of the last node's value pass `DROP` in training."""
    project.data(x=np.ones((2, 3, 1)))
    recipe = {
        "data": {"train": "data.npz", "fields": {"x": {"type": "number"}}},
        "model": nodes | {"w": {"type": "param", "shape": [3, 1]}},
        "loss": f"-sum(w * {[*nodes][-1]})",
        "train": {"steps": 1, "optimizer": {"type": "sgd", "lr": 1}, "evaluating": evaluating},
    }
    return project.train(recipe).tensors["w"].ravel().tolist()


CLONE = {"type": "clone", "body": {"drop": DROP}}
TWICE = {"net": {"type": "block", "body": {"drop": DROP}}, "again": {"use": "net", "from": "x"}}
LOOP = {"type": "loop", "over": {"row": "x"}, "body": {"drop": DROP | {"from": "row"}}}


@pytest.mark.parametrize(
    ("nodes", "selector", "expected"),
    [
        ({"one": DROP, "two": DROP}, "one", [0, 0, 0]),
        ({"one": DROP, "two": DROP}, "type=dropout", [1, 1, 1]),
        ({"net": DROP | {"repeat": 2}}, "net", [1, 1, 1]),
        ({"net": LOOP}, "net", [1, 1, 1]),
        ({"net": CLONE}, "net.drop", [1, 1, 1]),
        ({"net": CLONE | {"copies": True}}, "net.1", [0, 1, 0]),
        ({"net": CLONE | {"copies": True}, "again": TWICE["again"]}, "net.2.drop", [0, 0, 1]),
        (TWICE, "net", [1, 1, 1]),
        (TWICE | {"both": "again + 2 * net"}, "again", [1, 1, 1]),
        ({"one": "x * training", "two": "one + 2 * training"}, "one", [2, 2, 2]),
    ],
)
def test_selected_nodes_run_as_in_evaluation(project, nodes, selector, expected):
    assert passed(project, nodes, selector) == expected


def test_a_selector_must_match_a_node(project):
    recipe = """\
data: {train: data.npz, fields: {x: {type: number, shape: [2]}}}
model: {net: {type: dense, units: 1}}
loss: net
train: {steps: 1, evaluating: [^net.weight]}
"""
    assert "matches no node" in project.marked_error(recipe, data=False).message
