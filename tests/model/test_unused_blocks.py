"""These tests cover the checking of named blocks that no node uses."""

import pytest

RECIPE = """
    data: {train: absent.csv, fields: {x: {type: features}, y: {type: number}}}
    model: {out: {type: dense, units: 1}}
    outputs: {y: out}
    train: {steps: 1}
"""


def with_block(body):
    return f"{RECIPE}    blocks: {{spare: {{args: {{width: null, rate: 0.1}}, body: {body}}}}}\n"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{a: {type: dense, units: 2, bais: true}}", "`bias`"),
        ("{a: {type: dens}}", "`dense`"),
        ("{a: input, b: aa + 1}", "unknown name `aa`"),
        ("{a: x}", "unknown name `x`"),
        ("{a: rleu(input)}", "`relu`"),
        ("{a: input +}", "ends after"),
        ("{a: $widht * input}", "`$width`"),
        ("{a: {type: spare, width: 1}}", "contains itself"),
        ("{a: {type: block, body: {b: c}}}", "unknown name `c`"),
    ],
)
def test_a_mistake_in_an_unused_block_is_an_error(project, body, words):
    (error,) = project.errors(with_block(body), data=False)
    assert (error.severity, error.span.line) == ("error", 5)
    assert words in str(error)


def test_sound_blocks_need_neither_inputs_nor_arguments(project):
    body = "{a: {type: dense, units: 2 * $width}, b: {type: dropout, rate: $rate}, c: a.weight}"
    shipped = "    include: [nncli:blocks/residual, nncli:blocks/transformer]\n"
    assert project.errors(with_block(body) + shipped, data=False) == []


def test_in_an_included_file_it_is_a_warning(project):
    project.recipe("blocks: {spare: {body: {a: $gain * input}}}", "library.yaml")
    (error,) = project.errors(RECIPE + "    include: library.yaml\n", data=False)
    assert error.severity == "warning" and "`$gain`" in error.message
