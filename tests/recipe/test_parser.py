"""These tests cover the parser of expressions."""

import ast
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncli.diagnostics import NncliError, Report
from nncli.recipe.arithmetic import evaluate
from nncli.recipe.parser import parse_expression
from nncli.recipe.substitution import Names
from nncli.recipe.syntax import ConstantExpression, Name, Rest, SliceExpression
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import parse_yaml

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def parse(text, **values):
    names = Names().with_values({name: Item.of(value) for name, value in values.items()})
    return parse_expression(Item(text), names)


def in_file(text, **values):
    item = parse_yaml(text, "r.yaml", Path(), Report()).get("a")
    return parse_expression(item, Names().with_values(values))


def marked(span):
    return span.text[span.column - 1 :][: span.length]


@pytest.mark.parametrize(
    "path", ["layer1.0.conv1", "0.weight", "0.1.bias", "in", "lambda.if", "note"]
)
def test_paths(path):
    tree = parse(path)
    assert isinstance(tree, Name)
    assert tree.path == path


@pytest.mark.parametrize(
    ("text", "value"),
    [("0", 0), ("0.5", 0.5), ("1.e3", 1e3), (".5e-1", 0.05), ("true", True), ("None", None)],
)
def test_constants(text, value):
    tree = parse(text)
    assert isinstance(tree, ConstantExpression)
    assert repr(tree.value) == repr(value)


def test_indexing_and_calls():
    rest, backwards, new_axis, tail = parse("x[..., ::-1, None, 1:]").entries
    assert isinstance(rest, Rest)
    assert (backwards.start, backwards.stop, str(backwards.step)) == (None, None, "-1")
    assert new_axis.value is None
    assert tail == SliceExpression(ConstantExpression(1), None, None)
    call = parse("sum(x, (1,), axis=(0, 1))")
    assert [str(each) for each in call.arguments] == ["x", "[1]"]
    assert call.keywords == (("axis", parse("[0, 1]")),)


def test_chained_comparisons_become_and():
    assert parse("a < b <= c + 1 != d") == parse("a < b and b <= c + 1 and c + 1 != d")


def grow(inner):
    operators = st.sampled_from(["+", "-", "*", "/", "//", "%", "@", "**"])
    return st.one_of(
        st.builds("{} {} {}".format, inner, operators, inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(["<", "==", "and", "or"]), inner),
        st.builds("(not {} < {} or {})".format, inner, inner, inner),
        *(
            st.builds(form.format, inner)
            for form in ["-{}", "({})", "f({}, k=1)", "x[{}:]", "({})[0]"]
        ),
    )


@quick
@given(st.recursive(st.sampled_from(["a", "b", "2", "0.5"]), grow, max_leaves=8))
def test_precedence_is_pythons(text):
    # `str` puts back only the brackets that the tree needs, so a wrong tree reads differently.
    assert parse(str(parse(text))) == parse(text)
    assert parse(bracketed(ast.parse(text, mode="eval").body)) == parse(text)


def bracketed(node):
    """Python's own reading of an expression, with brackets round every operation."""

    class Bracket(ast.NodeTransformer):
        def visit(self, node):
            node = self.generic_visit(node)
            is_operation = isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare)
            return ast.Name(f"({ast.unparse(node)})") if is_operation else node

    return ast.unparse(Bracket().visit(node))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a: x + f(y * 2)", 1),
        ('a: "x + f(y * 2)"', 1),
        ("a: &x 'x + f(y * 2)'", 1),
        ("a: x +\n   f(y * 2)", 2),
        ("a: >-  # x + y\n  x +\n  f(y * 2)\nb: 1", 3),
        ("a: $long_name + f(y * 2)", 1),
    ],
)
def test_spans_are_tight(text, line):
    call = in_file(text, long_name=1).right
    assert (marked(call.span), marked(call.function_span), call.span.line) == (
        "f(y * 2)",
        "f",
        line,
    )
    assert marked(call.arguments[0].span) == call.arguments[0].text == "y * 2"


def test_a_var_is_one_operand_or_part_of_a_name():
    assert evaluate(parse("$a ** 2", a=-1)) == 1
    assert evaluate(parse("2 * $a", a="1 + $b", b=3)) == 8
    assert parse("reshape(x, $s)", s=[2, "$n"], n=3) == parse("reshape(x, [2, 3])")
    assert parse("$f(tower.$i.out + h${i}x)", f="relu", i=0) == parse("relu(tower.0.out + h0x)")


@pytest.mark.parametrize(
    ("text", "marked_text", "advice"),
    [
        ("x ^ 2", "^", "`**`"),
        ("x & y", "&", "`and`"),
        ("x if c else y", "if", "where("),
        ("np.exp(x)", "np.exp", "exp(...)"),
        ("x.sum()", "x.sum", "sum(x)"),
        ("(x + y).sum()", ".", "sum(x)"),
        ("2x", "2x", "`*`"),
        ("f(x", "(", "`)`"),
        ("x *", "*", "a value"),
        ("f(k=1, x)", "x", "before `k=`"),
        ("f(k=1, k=2)", "k", "remove"),
        ("1 + $widht", "$widht", "$width"),
    ],
)
def test_errors_point_and_help(text, marked_text, advice):
    with pytest.raises(NncliError) as caught:
        in_file(f"a: {text}", width=1)
    (error,) = caught.value.diagnostics
    assert marked(error.span) == marked_text
    assert advice in error.help


def test_a_long_sum_needs_no_deep_recursion():
    tree = parse(" + ".join(["1"] * 2000))
    assert evaluate(tree) == 2000
    assert tree == parse(str(tree))


@pytest.mark.parametrize("text", ["(" * 999, "-" * 999 + "1", "2**" * 999 + "2", "f(x[" * 999])
def test_nesting_is_capped(text):
    with pytest.raises(NncliError, match="deep"):
        parse(text)


@quick
@given(st.lists(st.sampled_from([*"x1.e$(){}[],:=<-*é² ", "not ", "$v", "..."]), max_size=8))
def test_any_text_gives_a_tree_or_an_error(pieces):
    try:
        tree = parse("".join(pieces), v=-2)
    except NncliError as error:
        assert error.diagnostics[0].help
    else:
        assert parse(str(tree)) == tree
