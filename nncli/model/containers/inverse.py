"""Running earlier layers top-down."""

from __future__ import annotations

from nncli.diagnostics import AlreadyReported, NncliError, Note
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.elementwise import Copy
from nncli.ir.primitives.views import Reshape, Transpose
from nncli.ir.types import show
from nncli.model.core.scope import Scope
from nncli.model.layer_types.registry import Layer, layer
from nncli.model.modules import ModuleNode
from nncli.recipe.options import Text

_INVERTIBLE = "`standardize`, `pca`, `sfa`, `fda`, `flatten`, `patches`, and blocks or clones"


@layer("inverse")
class Inverse(Layer):
    """Takes values shaped like an earlier node's back to that node's input."""

    of: Text
    """Its path: a `standardize`, `pca`, `sfa`, `fda`, `flatten` or `patches`, or a block or clone
    of these."""

    def build(self, scope: Scope, y: Value) -> Value:
        part = scope.visible.find(self.of, self.span("of"))
        if part.value is None:
            raise AlreadyReported()
        if part.ends and y.shape != (shape := part.ends[1].shape):
            advice = f"give it `from: {self.of}`"
            if y.type.size == part.ends[1].type.size:
                advice = f'give it `from: "reshape(NODE, {show(shape)})"`'
            raise NncliError(
                f"`{scope.module.path}` inverts `{part.path}` and so needs {show(shape)}, "
                f"but got {show(y.shape)}",
                help=advice,
            )
        try:
            return inverted(part, y)
        except _NoInverse as failure:
            (stuck,) = failure.args
            raise NncliError(
                f"`{scope.module.path}` cannot go back through `{stuck.path}`: "
                f"{'an expression' if stuck.definition is None else f'`{stuck.type}`'} "
                "has no inverse",
                self.span("of"),
                help=f"it goes through {_INVERTIBLE} of these, each reading one before it",
                notes=[Note(span, "this has none") for span in [stuck.span] if span],
            ) from None


class _NoInverse(Exception):
    """Its argument is the part that has none."""


def inverted(part: ModuleNode, y: Value) -> Value:
    if part.definition and part.definition.repeats and part.ends:
        return back_through(part, part.ends, y)
    if x := part.definition and part.definition.layer.invert(part, y):
        return x
    raise _NoInverse(part)


def back_through(container: ModuleNode, ends: tuple[Value, Value], y: Value) -> Value:
    """From the second of `ends` to the first, along the container's nodes and mere reshaping."""
    (start, value), nodes = ends, container.nodes
    while True:
        if makers := [node for node in nodes if node.ends and node.ends[1] is value]:
            node, nodes = makers[-1], nodes[: nodes.index(makers[-1])]
            assert node.ends
            y, value = inverted(node, y), node.ends[0]
        elif value is start:
            return y
        elif isinstance(value.op, Reshape | Transpose | Copy):
            y, value = _rearranged_back(value, y), value.node.inputs[0]
        else:
            made = (node for node in container.nodes if node.path == value.node.origin.path)
            stuck = next(made, container)
            raise _NoInverse(
                ModuleNode(stuck.path, "expression", value.node.origin.span or stuck.span)
            )


def _rearranged_back(value: Value, y: Value) -> Value:
    if isinstance(value.op, Transpose):
        return ops.transpose(y, [value.op.order.index(axis) for axis in range(len(y.shape))])
    return ops.reshape(y, value.node.inputs[0].shape)
