"""A model must not be given the cells that it is to predict."""

import numpy as np
import pytest

DENSE = {"out": {"type": "dense", "from": "flatten(x)", "units": "$y.size"}}
NARROW = {"code": {"type": "dense", "units": 3}, "out": {"type": "dense", "units": 8}}
GRU = {"rnn": {"type": "gru", "from": "x[:, None]", "units": 4}}
LAST = GRU | {"out": {"type": "dense", "from": "rnn.last", "units": "$y.size"}}
CAUSAL = GRU | {"each": {"type": "dense", "from": "rnn", "units": 1}, "out": "each[:, 0]"}


def dense(source):
    return {"out": DENSE["out"] | {"from": source}}


def attention(causal):
    wide = {"type": "dense", "from": "x[:, None]", "units": 4}
    mixed = {"type": "attention", "heads": 1, "causal": causal}
    return {
        "wide": wide,
        "mixed": mixed,
        "each": {"type": "dense", "units": 1},
        "out": "each[:, 0]",
    }


def v(**options):
    return {"type": "number", "column": "v"} | options


def both(**options):
    return {"type": "features", "columns": ["w", "V"]} | options


@pytest.fixture
def errors(project):
    noise = np.random.default_rng(0).normal(size=(2, 300))
    project.data(v=noise[0], w=noise[1], g=np.arange(300) // 10, c=np.arange(300) % 3)

    def errors(x, y, model, data=(), **keys):
        data = {"train": "data.npz", "fields": {"x": x, "y": y}} | dict(data)
        data |= {"group": "g"} if x.get("pad") else {}
        recipe = {"data": data, "model": model, "outputs": {"y": "out"}, "train": {"steps": 1}}
        return project.errors(recipe | keys)

    return errors


LEAKS = {
    "no offset": (v(window=8), v(), DENSE),
    "no offset on a horizon": (v(window=8), v(window=3), DENSE),
    "no offset on an equal window": (v(window=8), v(window=8), DENSE),
    "no offset on the next rows": (v(window=8), v(window=8), CAUSAL),
    "an offset of 1": (v(window=200), v(offset=1), LAST),
    "the window's last row": (v(window=8, offset=-7), v(), DENSE),
    "partly inside": (v(window=8), v(window=4, offset=6), DENSE),
    "shifted, but not causal": (v(window=8), v(window=8, offset=1), DENSE),
    "attention that looks ahead": (v(window=8), v(window=8, offset=1), attention(False)),
    "among features": (both(window=8), v(offset=7), DENSE),
    "among the features of a table": (both(), v(), DENSE),
    "behind dropout": (v(window=8), v(offset=3), {"d": {"type": "dropout"}} | dense("d")),
    "behind a fitted layer": (v(window=8), v(offset=7), {"p": {"type": "pca"}} | dense("p")),
    "a padded group": (v(window=8, pad=True), v(), DENSE),
}
ORDINARY = {
    "a forecast": (v(window=8), v(offset=8), DENSE),
    "a negative offset": (v(window=8, offset=-8), v(), DENSE),
    "another column": (v(window=8, column="w"), v(), DENSE),
    "an autoencoder": (v(window=8), v(window=8, normalize="minmax"), NARROW),
    "a recurrent autoencoder": (v(window=8), v(window=8), LAST),
    "a wide denoiser": (v(window=8), v(window=8), dense("x + random_normal([8])")),
    "an autoencoder of a table": (both(), {"type": "number", "columns": ["v", "w"]}, DENSE),
    "a denoiser": (v(window=9), v(offset=4), dense("x + random_normal([9])")),
    "an interpolation": (v(window=3), v(offset=1), dense("x * [1, 0, 1]")),
    "a causal recurrence": (v(window=8), v(window=8, offset=1), CAUSAL),
    "causal attention": (v(window=8), v(window=8, offset=1), attention(True)),
    "sliced out": (both(window=8), v(offset=7), dense("concat(x[:, 0], x[:7, 1])")),
}


@pytest.mark.parametrize("case", LEAKS.values(), ids=LEAKS)
def test_a_target_among_the_inputs_is_refused(errors, case):
    (error,) = errors(*case)
    assert error.severity == "error"
    assert "`x` holds cells of column `v` that `y` is to predict" in error.message


@pytest.mark.parametrize("case", ORDINARY.values(), ids=ORDINARY)
def test_a_model_that_cannot_copy_its_target_passes(errors, case):
    assert not errors(*case)


def test_a_target_that_only_the_loss_names_is_checked(errors):
    keys = {"outputs": {"forecast": "out"}, "loss": "(out - y)**2"}
    (error,) = errors(v(window=8), v(), DENSE, **keys)
    assert "set `offset: 8` on `y`" in error.help
    assert not errors(v(window=8), v(offset=8), DENSE, **keys)


@pytest.mark.parametrize("y", [v(offset=8), v(window=3, offset=8)])
def test_a_model_that_starts_from_its_target_is_refused(errors, y):
    data, model = {"fields": {"y": y, "x": v(window=8)}}, dense("flatten(y)")
    (error,) = errors(v(window=8), y, model, data)
    assert "reads nothing but its own target, `y`" in error.message
    assert "`from: x`" in error.help


@pytest.mark.parametrize(
    ("data", "severity"), [({}, "warning"), ({"split": {"valid": 0.2}}, "error")]
)
def test_a_text_model_that_looks_ahead_gets_no_held_out_score(errors, data, severity):
    x = {"type": "category", "column": "c", "window": 4}
    model = {"embed": {"type": "embedding", "units": 3}, "out": "embed + sum(embed, axis=0)"}
    (error,) = errors(x, x | {"offset": 1}, model, data)
    assert (error.severity, "causal" in error.help) == (severity, True)


def test_any_output_that_is_named_after_its_input_passes(errors):
    assert not errors(v(window=8), v(window=8), DENSE, outputs={"x": "out"})
