"""These tests check that errors in loops and switches are located, with or without the data."""

import pytest

from tests.model.test_errors import HEAD, data  # noqa: F401


def loop(options, body="{new: h + x_t}", state="{h: {next: new}}"):
    return f"model:\n  a: {{type: loop, {options}, state: {state}, body: {body}}}"


def switch(cases):
    return f"model:\n  a: {{type: switch, cases: {{{cases}}}}}"


OVER = "over: {x_t: x}"
# In each recipe, ^ marks where the error starts.
ERRORS = {
    "next changes shape": (loop(OVER, "{new: h + x}", "{h: {next: ^new}}"), "`h` is []", "[4]"),
    "no next": (loop(OVER, state="{^h: {size: 2}}"), "needs `next`"),
    "unequal sequences": (loop("over: {x_t: x, u: '^x[:3]'}"), "[4]", "[3]", "differ in length"),
    "not a sequence": (loop("over: {x_t: ^sum(x)}"), "not a sequence"),
    "too few steps": (loop("steps: 5, over: {x_t: ^x}"), "too short for 5"),
    "no course": (loop("reverse: true", "{new: h}").replace("  a:", "  ^a:"), "`over` or `steps`"),
    "too long": (loop(OVER + ", lengths: ^5"), "5", "4"),
    "negative length": (loop(OVER + ", lengths: ^-1"), "-1"),
    "many lengths": (loop(OVER + ", lengths: ^x"), "one number a row", "[4]"),
    "many untils": (loop(OVER + ", until: ^x > h"), "one number a row"),
    "taken name": (loop(OVER, "{new: h, ^h: x_t}"), "`h` is taken"),
    "steps as a name": (loop(OVER, "{new: h, ^steps: x_t}"), "`steps` is taken"),
    "no from": (loop(OVER, "{^new: {type: dense, units: 2}}"), "`from`"),
    "batch_norm": (
        loop(OVER, "{^n: {type: batch_norm, from: x}, new: h}"),
        "`a.n` needs a whole batch",
    ),
    "unequal cases": (
        switch("up: {when: y > 0, body: {k: input}}, ^down: {body: {k: 'input[:2]'}}"),
        "`a.down` is [2]",
        "`a.up` is [4]",
    ),
    "no when": (switch("^up: {body: {k: input}}, down: {body: {k: input}}"), "needs `when`"),
    "last when": (switch("up: {^when: y > 0, body: {k: input}}"), "takes no `when`"),
    "many whens": (
        switch("up: {when: ^x > 0, body: {k: input}}, down: {body: {k: input}}"),
        "one number a row",
    ),
    "use with until": (
        "model: {a: {type: gru, from: 'x[None]', units: 2}, b: {use: a, ^until: y}}",
        "takes `until`",
    ),
    "vector into gru": ("model: {^a: {type: gru, units: 2}}", "[T, C]", "[4]"),
}


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_reported_once_at_its_position(project, name, with_data):
    recipe, *phrases = ERRORS[name]
    error = project.marked_error(HEAD + recipe, data=with_data)
    for phrase in phrases:
        assert phrase in str(error)
