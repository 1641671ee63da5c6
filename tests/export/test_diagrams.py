"""These tests cover the Mermaid and Graphviz diagrams of a model."""

import numpy as np
import pytest

from nncli import api

NET = """
    data:
      train: data.npz
      fields: {x: {type: number}, y: {type: number}}
    model:
      end:
        type: block
        body:
          a: {type: dense, units: 2}
          b: a + input
      again: {use: end.a}
    outputs: {out: again}
    train: {freeze: end.a.weight}
"""


@pytest.fixture
def drawn(project):
    project.data(x=np.ones((2, 2)), y=np.ones(2))

    def draw(format, *sets, selectors=()):
        subject = api.open_for_inspection(project.recipe(NET), api.Overrides(sets))
        return [
            line.strip() for line in api.diagram(subject, format, selectors=selectors).splitlines()
        ]

    return draw


def test_mermaid_has_containers_edges_shapes_and_marks(drawn):
    assert drawn("mermaid")[:-1] == [
        "flowchart TD",
        'subgraph n0 ["end, block [2], part frozen"]',
        'n1["a<br>dense [2]<br>part frozen"]',
        'n2["b<br>expression [2]"]',
        "end",
        'n3["again<br>dense [2]<br>shares end.a<br>part frozen"]',
        'n4(["out<br>[2]"])',
        'n5(["x<br>[2]"])',
        *("n5 --> n1", "n1 --> n2", "n5 --> n2", "n2 --> n3", "n3 --> n4"),
    ]


def test_dot_has_containers_edges_shapes_and_marks(drawn):
    assert drawn("dot", "train.freeze=null")[2:] == [
        "subgraph cluster_n0 {",
        r'label="end\nblock [2]";',
        r'n1 [label="a\ndense [2]"];',
        r'n2 [label="b\nexpression [2]"];',
        "}",
        r'n3 [label="again\ndense [2]\nshares end.a"];',
        r'n4 [label="out\n[2]", shape=ellipse];',
        r'n5 [label="x\n[2]", shape=ellipse];',
        *("n5 -> n1;", "n1 -> n2;", "n5 -> n2;", "n2 -> n3;", "n3 -> n4;", "}"),
    ]


def test_a_selection_shows_what_it_reads_from_outside(drawn):
    lines = drawn("mermaid", "train.freeze=end", "outputs=null", selectors=["again"])
    assert lines[1:-1] == [
        'n0["again<br>dense [2]<br>shares end.a<br>frozen"]:::frozen',
        'n1>"end"]',
        "n1 --> n0",
    ]


def test_a_users_text_cannot_leave_its_label(drawn):
    outputs = r'outputs={out: null, "\"<b>&#\\\n": again}'
    assert 'n4(["#34;#60;b#62;#38;#35;#92;#10;<br>[2]"])' in drawn("mermaid", outputs)
    assert r'n4 [label="\"<b>&amp;#\\ \n[2]", shape=ellipse];' in drawn("dot", outputs)
