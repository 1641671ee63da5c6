"""Each error is reported once, at its place, with or without the data."""

import numpy as np
import pytest

HEAD = """\
data:
  train: data.npz
  fields: {x: {type: number, shape: [4]}, y: {type: category, classes: 3}}
"""
DENSE = "model: {a: {type: dense, units: 3}}\noutputs: {y: a}\n"

# In each recipe, ^ marks where the error starts.
ERRORS = {
    "mistyped key": (DENSE + "train: {^epohcs: 3}", "epohcs", "`epochs`"),
    "unknown name": ("model: {hidden: 2 * x, b: ^hiden + 1}", "unknown name", "`hidden`"),
    "too early": ("model: {a: ^b + 1, b: x}", "`b` is not defined yet"),
    "itself": ("model: {a: {type: dense, units: 2, from: ^a}}", "`a` is not defined yet"),
    "no member": ("model: {a: {type: dense, units: 2}, b: ^a.wieght}", "`a.weight`"),
    "inner name": ("model: {a: {type: block, body: {k: x}}, b: ^k}", "`a.k`"),
    "field's name": ("model: {^x: 1}", "is a field"),
    "odd name": ("model: {^a-b: x}", "cannot name"),
    "unknown type": ("model: {a: {type: ^dens}}", "`dense`"),
    "function as type": ("model: {a: {type: ^relu}}", "activation: relu"),
    "no type": ("model: {^a: {units: 2}}", "needs a `type`"),
    "two inputs": ("model: {a: {type: dense, units: 2, from: ^[x, x]}}", "1 input, not 2"),
    "shapes": ("model: {a: {type: dense, units: 5}, b: ^x + a}", "`x` [4]", "`a` [5]"),
    "logits": ("model: {a: {type: dense, units: 5}}\noutputs: {y: ^a}", "[3]", "[5]"),
    "loss weight": ("model: {a: x}\nloss: {value: 'a[:2]', weight: ^x}", "[2]", "[4]"),
    "conv on a vector": ("model: {^a: {type: conv, filters: 2, kernel: 3}}", "[4]", "[H, W, C]"),
    "window": ("model: {h: 'x[:, None]', ^a: {type: max_pool, size: 5}}", "[5]", "[4]"),
    "heads": ("model: {h: 'x[None]', a: {type: attention, heads: ^3}}", "4 channels"),
    "groups": ("model: {a: {type: group_norm, groups: ^3}}", "4 channels"),
    "short table": ("model: {a: {type: embedding, units: 2, from: y, count: ^2}}", "3 classes"),
    "output_padding": (
        "model:\n  h: x[:, None]\n"
        "  a: {type: conv_transpose, filters: 1, kernel: 2, padding: same, output_padding: ^1}",
        "`same`",
    ),
    "use of a value": ("model: {a: x, b: {use: ^a}}", "nothing to `use`"),
    "shared shape": ("model: {a: {type: dense, units: 2}, ^b: {use: a}}", "[2, 4]", "[2, 2]"),
    "empty body": ("model: {a: {type: block, ^body: {}}}", "no nodes"),
    "deleted body": ("model: {a: {type: block, ^body: {k: null}}}", "no nodes"),
    "nothing above": (
        "blocks: {b: {inputs: [], body: {^k: {type: dense, units: 2}}}}\nmodel: {a: {type: b}}",
        "`from`",
    ),
    "block sees no field": ("blocks: {b: {body: {k: ^x}}}\nmodel: {a: {type: b}}", "unknown name"),
    "block in itself": (
        "blocks: {b: {body: {k: {type: c}}}, c: {body: {k: {type: ^b}}}}\nmodel: {a: {type: b}}",
        "b -> c -> b",
    ),
    "unknown argument": (
        "blocks: {b: {args: {width: 1}, body: {k: input}}}\nmodel: {a: {type: b, ^widht: 2}}",
        "`width`",
    ),
    "missing argument": (
        "blocks: {b: {args: {n: null}, body: {k: $n}}}\nmodel: {^a: {type: b}}",
        "no default",
    ),
    "reserved argument": (
        "blocks: {b: {args: {^repeat: 2}, body: {k: input}}}\nmodel: {a: {type: b}}",
        "`repeat`",
    ),
    "equal inputs": (
        "blocks: {b: {^inputs: [u, u], body: {k: u}}}\nmodel: {a: {type: b, from: [x, x]}}",
        "twice",
    ),
    "once for all instances": (
        "blocks: {b: {body: {k: ^nope}}}\nmodel: {a: {type: b, repeat: 3}, c: {type: b}}",
        "nope",
    ),
    "huge repeat": ("model: {^a: {type: dense, units: 2, repeat: 1e9}}", "too large"),
    "endless arange": ("model: {a: ^arange(1e999)}", "has no end"),
    "huge tensor": ("model: {^a: {type: dense, units: 1e13}}", "`a.weight`", "too large"),
    "selector": (DENSE + "train: {epochs: 1, freeze: [^b]}", "`b` matches nothing"),
    "type selector": (DENSE + "train: {epochs: 1, reset: ^type=dens}", "`type=dense`"),
    "glob": (DENSE + "train: {epochs: 1, lr_scale: {^'*.bais': 2}}", "matches nothing"),
    "cut of a tensor": (DENSE + "train: {epochs: 1, stop_gradient: ^a.bias}", "no node"),
    "all frozen": (
        DENSE + "train: {epochs: 1, stages: {one: {}, two: {freeze: ^[a]}}}",
        "`two` has nothing to train",
    ),
    "no gradient": (DENSE + "loss: stop_gradient(a)\n^train: {epochs: 1}", "nothing to train"),
    "no loss": ("model: {a: {type: dense, units: 2}}\n^train: {epochs: 1}", "no loss"),
    "no length": (DENSE + "^train: {batch: 2}", "`epochs` or `steps`"),
    "monitor": (DENSE + "train: {epochs: 1, monitor: ^y.acuracy}", "`y.accuracy`"),
    "metric's name": (DENSE + "metrics: {^y.f1: a}\ntrain: {epochs: 1}", "reported already"),
}


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=np.ones((3, 4)), y=[0, 1, 2])


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_reported_once_at_its_position(project, name, with_data):
    recipe, *phrases = ERRORS[name]
    error = project.marked_error(HEAD + recipe, data=with_data)
    assert error.severity == "error"
    for phrase in phrases:
        assert phrase in str(error)


@pytest.mark.parametrize("with_data", [True, False])
def test_all_errors_come_at_once_and_their_dependants_stay_silent(project, with_data):
    recipe = """\
model:
  a: {type: dense, unit: 2}
  b: {type: dense, units: 2}
  c: x + ones([5])
  box: {type: block, body: {d: nope, e: input + d}}
outputs: {y: b}
train: {epochs: -1, freeze: [a.weight, box.d.bias, missing]}
"""
    errors = project.errors(HEAD + recipe, data=with_data)
    assert sorted(error.span.line for error in errors) == [5, 7, 8, 10, 10]


def test_a_mistyped_key_in_set_names_the_argument(project):
    (error,) = project.errors(HEAD + DENSE + "train: {epochs: 1}", "train.epohcs=3")
    assert "epohcs" in error.span.text
    assert "`epochs`" in error.help


def test_an_error_in_a_block_also_shows_the_instance(project):
    recipe = """\
blocks:
  residual:
    args: {width: 64}
    body: {inner: {type: dense, units: $width}, sum: input + inner}
model:
  tower: {type: residual, repeat: 3}
"""
    (error,) = project.errors(HEAD + recipe)
    assert "`input` [4] and `inner` [64] in `tower.0.sum`" in error.message
    assert [(note.span.line, "64" in note.label) for note in error.notes] == [(9, True)]


@pytest.mark.parametrize(
    "nodes",
    [
        "{a: {type: conv, filters: 2, kernel: [3, 3]}, b: 'sum(a) + u[0, 0] + v + w'}",
        "{a: {type: conv, from: 'concat(x, w)', filters: 2, kernel: [3, 3]}}",
        "{a: {type: random_crop, padding: [1, 2]}, b: {type: random_flip}, c: {type: dropout}}",
        "{a: {type: dropout, rate: 1 / $x.size}, b: {type: dense, units: $y.classes // 2}}",
        "{a: {type: conv, filters: $y.classes, kernel: $u.size, groups: $y.classes}}",
        "{a: {type: max_pool, size: $u.size, padding: 1}, b: {type: upsample, size: $u.size}}",
        "{a: {type: embedding, from: y, units: 4}, b: {type: attention, heads: $y.classes}}",
        "{a: {type: dense, units: 3}, b: {use: a, from: u}, c: {type: param, shape: $x.size}}",
        "{a: {type: batch_norm}, b: {type: group_norm, groups: 7}, c: {type: flatten}}",
        "{a: {type: dense, units: 2, repeat: $y.classes}, b: a.1}",
        "{a: 'cross_entropy(x, y, smoothing=1 / $y.classes)'}",
    ],
)
def test_unknown_sizes_and_ranks_cause_no_false_error(project, nodes):
    fields = "".join(f"{name}: {{type: number}}, " for name in "xuvw")
    recipe = f"data: {{train: absent.npz, fields: {{{fields} y: {{type: category}}}}}}\n"
    assert project.errors(f"{recipe}model: {nodes}", data=False) == []


def test_a_typo_in_set_suggests_the_key_that_it_would_replace(project):
    (error,) = project.errors(HEAD + DENSE + "train: {epochs: 1}", "model.a.unit=3")
    assert error.help == "did you mean `units`?"


def test_a_bare_number_that_names_a_node_is_refused(project):
    recipe = HEAD + "model: {0: {type: dense, units: 2}}\noutputs: {node: 0, number: 1}"
    (error,) = project.errors(recipe)
    assert error.severity == "error" and "`net.0`" in error.help
