"""These tests cover a model's description: its nodes, edges, times and fingerprint."""

import numpy as np
import pytest

from nncli import api

NET = """
    data:
      train: data.npz
      fields: {x: {type: number}, y: {type: number}}
    blocks:
      gated:
        inputs: [signal, gate]
        body:
          mix: {type: dense, units: 3}
          out: mix * gate
    model:
      norm: {type: batch_norm}
      drop: {type: dropout, rate: 0.5}
      tower: {type: gated, from: [drop, x], repeat: 2}
      again: {use: tower.0.mix}
      head: {type: dense, from: 2 * again + tower.1.mix.bias, units: 1, activation: tanh}
    outputs: {y: head}
    train:
      steps: 1
      batch: 4
      stages: {first: {freeze: [norm, tower.0]}, second: {}}
"""


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=np.arange(24.0).reshape(8, 3), y=np.arange(8.0))


def nodes_of(model):
    return {node["path"]: node for node in model["nodes"]}


def test_shared_tensors_count_once_and_frozen_ones_do_not_train(opened):
    model = api.inspect(opened(NET), timings=False)
    norm, mix, head = 2 * 3, 3 * 3 + 3, 3 + 1
    assert (model["parameters"], model["trainable"]) == (norm + 2 * mix + head, mix + head)
    assert model["buffers"] == 2 * 3 + 1
    nodes = nodes_of(model)
    frozen = [path for path, node in nodes.items() if node["frozen"]]
    assert frozen == ["norm", "tower.0", "tower.0.mix", "again"]
    assert (nodes["again"]["shared"], nodes["again"]["parameters"]) == ("tower.0.mix", mix)
    assert (nodes["head"]["type"], nodes["head"]["shape"]) == ("dense", [1])
    assert nodes["tower"]["activation_bytes"] == 2 * 2 * 3 * 4
    assert nodes["head"]["forward_ms"] is None
    later = api.inspect(opened(NET, stage="second"), timings=False)
    assert later["trainable"] == later["parameters"]


def test_reads_see_through_containers_to_the_input_that_is_used(opened):
    model = api.inspect(opened(NET), timings=False)
    assert {path: sorted(node["reads"]) for path, node in nodes_of(model).items()} == {
        "norm": ["x"],
        "drop": ["norm"],
        "tower": ["drop", "x"],
        "tower.0": ["drop", "x"],
        "tower.0.mix": ["drop"],
        "tower.0.out": ["tower.0.mix", "x"],
        "tower.1": ["tower.0", "x"],
        "tower.1.mix": ["tower.0"],
        "tower.1.out": ["tower.1.mix", "x"],
        "again": ["tower"],
        "head": ["again", "tower.1.mix"],
    }
    assert model["outputs"] == {"y": {"shape": [1], "reads": ["head"]}}


@pytest.mark.parametrize(
    ("selectors", "parents"),
    [
        (["tower.1"], {"tower.1": None, "tower.1.mix": "tower.1", "tower.1.out": "tower.1"}),
        (["type=dropout", "head.bias"], {"drop": None, "head": None}),
        (["*.out"], {"tower.0.out": None, "tower.1.out": None}),
    ],
)
def test_selectors_choose_nodes(opened, selectors, parents):
    model = api.inspect(opened(NET), selectors=selectors, timings=False)
    assert {node["path"]: node["parent"] for node in model["nodes"]} == parents


@pytest.mark.extended
@pytest.mark.parametrize("engine", ["reference", "numpy"])
def test_a_containers_time_is_its_childrens_and_its_own(opened, engine):
    model = api.inspect(opened(NET, f"engine={engine}", "model.tower.from.0=exp(drop)"))
    nodes = nodes_of(model)

    def total(parent):
        return sum(
            n["forward_ms"] + n["backward_ms"] for n in nodes.values() if n["parent"] == parent
        )

    tower = nodes["tower"]
    assert tower["self_ms"] > 0
    assert tower["forward_ms"] + tower["backward_ms"] == pytest.approx(
        total("tower") + tower["self_ms"]
    )
    assert model["nodes_ms"] == pytest.approx(total(None))
    assert nodes["tower.0"]["backward_ms"] == 0 < nodes["tower.1"]["backward_ms"]


def fingerprint(inspected):
    return api.inspect(inspected, timings=False)["fingerprint"]


def test_the_fingerprint_ignores_how_a_graph_is_written_and_trained(opened, project):
    respelt = NET.replace("units: 3", "units: $n") + "    vars: {n: 1 + 2}  # wide enough\n"
    same = [
        opened(project.recipe(respelt, "other.yaml")),
        opened(NET, "seed=7", "engine=reference", "train.batch=2"),
        opened(NET, "train.stages=null"),
        opened(NET, stage="second"),
    ]
    assert set(map(fingerprint, same)) == {fingerprint(opened(NET))}


def test_the_fingerprint_tells_graphs_apart(opened):
    changes = [
        "seed=0",
        "dtype=float64",
        "model.head.activation=sigmoid",
        "model.head.bias=false",
        "model.head.from=2.001 * again + tower.1.mix.bias",
        "model.drop.rate=0.4",
        "model.norm.momentum=0.2",
        "model.again.use=tower.1.mix",
        "train.stages.first.loss=mae(head, y)",
    ]
    assert len({fingerprint(opened(NET, change)) for change in changes}) == len(changes)


def test_a_runs_fingerprint_covers_its_tensors(opened, project):
    first, twin, other = (project.train(NET, f"seed={seed}").folder for seed in (0, 0, 1))
    assert fingerprint(opened(first)) == fingerprint(opened(twin / "model.safetensors"))
    assert len({fingerprint(opened(each)) for each in (first, other, NET)}) == 3


def test_reads_are_followed_through_slices_states_and_cases(opened, project):
    project.data("steps.npz", x=np.ones((2, 3)), v=np.ones(2))
    recipe = """
        data: {train: steps.npz, fields: {x: {type: number}, v: {type: number}}}
        model:
          start: 2 * v
          run:
            type: loop
            over: {x_t: x}
            until: h > 5
            state: {h: {init: start, next: pick}}
            body:
              seen: 2 * x_t
              mixed: seen + h
              pick:
                type: switch
                cases:
                  up: {when: input > 0, body: {k: input + v}}
                  down: {body: {k: -input, m: 2 * k}}
          end: run.h + 1
    """
    nodes = api.inspect(opened(recipe), timings=False)["nodes"]
    reads = {node["path"]: set(node["reads"]) for node in nodes}
    assert reads["run"] == {"x", "start"}
    assert reads["run.seen"] == {"x"}
    assert reads["run.mixed"] == {"run.seen", "start", "run.pick"}
    assert reads["run.pick.up.k"] == {"run.mixed", "v"}
    assert reads["run.pick.down.k"] == {"run.mixed"}
    assert reads["run.pick.down.m"] == {"run.pick.down.k"}
    assert reads["end"] == {"run"}
