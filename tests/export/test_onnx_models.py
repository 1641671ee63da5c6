"""These tests compare exported files with `predict`, for each kind of field, layer and output."""

import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError
from nncli.ir.primitives.transcendental import Tanh
from nncli.plugin import Layer, layer

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)


def trained(project, fields, model, outputs, *sets):
    """A trained gain gives every model something to descend on."""
    return project.train(
        f"""
        data: {{train: data.npz, fields: {{{fields}}}}}
        model: {{{model}, gain: {{type: param, shape: [1], init: 1}}}}
        outputs: {{{outputs}}}
        loss: square(gain)
        train: {{steps: 1}}
        """,
        *sets,
    ).folder


NODES = {
    "fitted": """
        a: {type: standardize, from: flatten(x)}, b: {type: pca, units: 9, whiten: true},
        c: {type: sfa, units: 4}, d: {type: expand, degree: 2}, e: {type: fda, units: 2, target: k},
        f: {type: gaussian, from: c, target: k}, g: {type: ridge, from: d, target: k},
        h: {type: inverse, from: b, of: b}, out: "concat(e, f, g, h)"
    """,
    "clones": """
        a: {type: patches, from: x, size: 2, stride: 1},
        b: {type: clone, body: {p: {type: pca, units: 3}}},
        c: {type: clone, copies: true, body: {p: {type: dense, units: 8}}},
        out: {type: inverse, of: a}
    """,
    "images": """
        a: {type: conv, from: x, filters: 4, kernel: 3, padding: same, groups: 2},
        b: {type: group_norm, groups: 2}, c: {type: max_pool, size: 3, stride: 2, padding: 1},
        d: {type: conv_transpose, filters: 3, kernel: 3, stride: 2}, e: {type: upsample, size: 2},
        f: {type: avg_pool, size: 2}, g: {type: rms_norm}, out: {type: global_pool}
    """,
    "ragged": """
        a: {type: lstm, from: "x[0]", units: 3, bidirectional: true, lengths: k + 1},
        b: {type: attention, heads: 2, causal: true, lengths: k + 1},
        c: {type: gru, units: 2, lengths: k}, out: "concat(flatten(c), a.last, c.last)"
    """,
    "nested": """
        a: {type: loop, over: {row: x}, lengths: k, reverse: true, state: {h: {size: 2, next: b}},
          body: {b: {type: switch, from: "row[0] + h", cases: {
            one: {when: "input[0] > 0", body: {c: {type: loop, steps: 5, until: "sum(z) < 0",
              state: {z: {init: input, next: d}}, body: {d: {type: dense, from: z, units: 2}}},
              e: c.z * c.steps}},
            never: {when: "input[0] > 99", body: {c: "log(-abs(input))"}},
            other: {body: {c: sin(input)}}}}}},
        out: "concat(flatten(a), a.h, flatten(grad(square(a.h), x)))"
    """,
}


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NODES)
def test_layers(project, exported, name, dtype):
    data = project.data(x=RANDOM.normal(size=(60, 4, 4, 2)), k=np.arange(60) % 3)
    fields, model = "x: {type: number}, k: {type: category}", " ".join(NODES[name].split())
    exported(trained(project, fields, model, "out: out", f"dtype={dtype}")).check(data)


def test_features_go_in_as_the_table_has_them(project, exported):
    columns = {
        "far": [f"{1e9 + n / 100}" for n in range(9)],
        "when": [f"2024-0{n + 1}-1{n} 0{n}:30" if n != 2 else "" for n in range(9)],
        "colour": ["red", "", "[blue]"] * 3,
        "gappy": ["1", "NA", "5"] * 3,
        "constant": ["7"] * 9,
    }
    lines = [columns, *zip(*columns.values(), strict=True)]
    Path("t.csv").write_text("\n".join(map(",".join, lines)))
    run = trained(project, "x: {type: features}", "a: x", "seen: a", "data.train=t.csv")
    exported(run).check(Path("t.csv"), columns)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_numbers_go_in_and_out_in_their_own_units(project, exported, scale):
    a, b = 100 + scale * RANDOM.normal(size=(2, 9))
    data = project.data(a=a, b=b)
    fields = """x: {type: number, columns: [a, b], normalize: standard},
        y: {type: number, columns: [a, b], like: x}"""
    model = exported(trained(project, fields, "same: x", "y: same, scaled: same"))
    model.check(data)
    rows = np.column_stack([a, b])
    np.testing.assert_allclose(model(x=rows)["y"], rows, rtol=0, atol=1e-4 * scale)


def test_padding_is_ignored(project, exported):
    data = project.data(v=np.arange(7.0), g=[0, 0, 0, 0, 1, 2, 2])
    fields = "x: {type: number, column: v, window: 3, pad: true, normalize: minmax}"
    run = trained(project, fields, "a: sum(x) / x.length", "mean: a", "data.group=g")
    feeds = {"x": [[1, 2, 3], [4, np.nan, 9], [5, 6, 9]], "x.length": [3, 1, 2]}
    exported(run).check(data, feeds=feeds)


def test_tokens_bring_their_own_length(project, exported):
    data = project.data(t=["One, two", "", "two TWO two two two", "three"])
    run = trained(
        project, "t: {type: tokens, length: 4, vocabulary: 4}", "a: t", "n: t.length, i: a"
    )
    exported(run).check(data)


def test_labels_come_back_exactly(project, exported):
    labels = ["-1", "010", "<script>", "=1+1", "[red]", 'a,"b"', "größe"]
    data = project.data(k=labels)
    run = trained(project, "k: {type: category}", "a: 'one_hot(k, 7)'", "k: a")
    model = exported(run, probabilities=True)
    assert model.inputs["k"]["labels"] == model.outputs["k_output"]["labels"] == labels
    expected = np.where(np.eye(7), np.e, 1) / (np.e + 6)
    np.testing.assert_allclose(model(**model.feeds(np.load(data)))["k_output"], expected, 1e-6)


def test_outputs_can_be_chosen_and_noise_is_warned_of(project, exported):
    data = project.data(x=np.arange(7.0))
    run = trained(project, "x: {type: number}", "a: 'x + random_normal([2])'", "a: a")
    noisy = exported(run)
    noisy.check(data, batches=[7])
    assert "random numbers" in noisy.events[0].message
    plain = exported(run, "outputs.a=null", "outputs.twice=2 * x", "outputs.fixed=3")
    assert {name: x.tolist() for name, x in plain(x=[1, 4]).items()} == {
        "twice": [2, 8],
        "fixed": [3, 3],
    }
    assert not plain.events
    assert exported(run, "outputs.a=0 * x")(x=[1, 4])["a"].tolist() == [0, 0]


def test_an_unknown_operation_is_refused_by_node(project, no_plugins):
    class Squash(Tanh, name="squash"):
        name: ClassVar[str] = "squash"

    @layer("squashed")
    class Squashed(Layer):
        """An operation of its own."""

        def build(self, scope, x):
            return Squash()(x)

    project.data(x=np.arange(7.0))
    model = "a: {type: block, body: {inner: {type: squashed}}}, b: {type: squashed}"
    run = trained(project, "x: {type: number}", model, "b: b")
    with pytest.raises(NncliError) as caught:
        api.export_onnx(run, Path("m.onnx"))
    assert [x.message for x in caught.value.diagnostics] == [
        f"cannot export `{path}`: its operation `squash` has no ONNX form"
        for path in ("a.inner", "b")
    ]
    assert not Path("m.onnx").exists()


def test_no_other_file_is_overwritten(project):
    data = project.data(x=np.arange(7.0))
    run, before = trained(project, "x: {type: number}", "a: x", "a: a"), data.read_bytes()
    with pytest.raises(NncliError, match="would overwrite"):
        api.export_onnx(run, data)
    assert data.read_bytes() == before


def test_the_manuals_example_runs(project, capsys):
    run = project.train(ROOT / "recipes/penguins.yaml", "train.epochs=10").folder
    api.export_onnx(run, Path("penguins.onnx"))
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1], {})
    assert capsys.readouterr().out == "Gentoo\n"
