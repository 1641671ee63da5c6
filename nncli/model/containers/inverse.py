"""The `inverse` node maps values back through earlier layers, from their output to their input."""

from __future__ import annotations

from nncli.diagnostics import AlreadyReported, NncliError, Note, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.primitives.elementwise import Copy
from nncli.ir.primitives.views import Reshape, Transpose
from nncli.ir.types import ORIGIN, Origin, show, using
from nncli.model.core.scope import Scope
from nncli.model.layer_types.base import Layer, layer
from nncli.model.modules import Ends, ModuleNode
from nncli.recipe.options import Text

_INVERTIBLE = "`standardize`, `pca`, `sfa`, `fda`, `flatten`, `patches`, and blocks or clones"


@layer("inverse")
class Inverse(Layer):
    """Takes values shaped like an earlier node's back to that node's input."""

    of: Text
    """Its path: a `standardize`, `pca`, `sfa`, `fda`, `flatten` or `patches`, or a block or clone
    of these."""

    def build(self, scope: Scope, y: Value) -> Value:
        module = scope.visible.find(self.of, self.span("of"))
        if module.value is None:
            raise AlreadyReported()
        if module.ends and y.shape != (shape := module.ends.output.shape):
            advice = f"give it `from: {self.of}`"
            if y.type.size == module.ends.output.type.size:
                advice = f'give it `from: "reshape(NODE, {show(shape)})"`'
            raise NncliError(
                f"`{scope.path}` inverts `{module.path}` and so needs {show(shape)}, "
                f"but got {show(y.shape)}",
                help=advice,
            )
        with using(ORIGIN, Origin(scope.path, self.span("of"))):
            return inverted(module, y)


def _no_inverse(path: str, what: str, span: Span | None) -> NncliError:
    """Make the error of the current `inverse` node, for the node at `path` that blocks it."""
    return NncliError(
        f"`{ORIGIN.get().path}` cannot go back through `{path}`: {what} has no inverse",
        ORIGIN.get().span,
        help=f"it goes through {_INVERTIBLE} of these, each reading one before it",
        notes=[Note(span, "this has none")] if span else [],
    )


def inverted(module: ModuleNode, y: Value) -> Value:
    """Return the input that `module` maps to `y`."""
    if module.repeats and module.ends:
        return back_through(module, module.ends, y)
    if module.invert and (x := module.invert(y)):
        return x
    what = f"`{module.type}`" if module.is_layer else "an expression"
    raise _no_inverse(module.path, what, module.span)


def back_through(container: ModuleNode, ends: Ends, y: Value) -> Value:
    """Map `y` from the output of `ends` to its input, through nodes and reshaping."""
    (start, value), nodes = ends, container.nodes
    while True:
        if producers := [node for node in nodes if node.ends and node.ends.output is value]:
            node, nodes = producers[-1], nodes[: nodes.index(producers[-1])]
            assert node.ends
            y, value = inverted(node, y), node.ends.input
        elif value is start:
            return y
        elif isinstance(value.op, Reshape | Transpose | Copy):
            y, value = _rearranged_back(value, y), value.node.inputs[0]
        else:
            made = (node for node in container.nodes if node.path == value.node.origin.path)
            obstacle = next(made, container)
            span = value.node.origin.span or obstacle.span
            raise _no_inverse(obstacle.path, "an expression", span)


def _rearranged_back(value: Value, y: Value) -> Value:
    """Undo on `y` the reshape, transpose or copy that made `value`."""
    if isinstance(value.op, Transpose):
        return ops.transpose(y, [value.op.order.index(axis) for axis in range(len(y.shape))])
    return ops.reshape(y, value.node.inputs[0].shape)
