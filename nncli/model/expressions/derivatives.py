"""The `grad` function: what its second argument stands for, and the derivative by that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.autodiff import row_gradient
from nncli.ir.graph import Value, substitutions, toposort
from nncli.ir.primitives.elementwise import Alias, unaliased
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import Concat, View
from nncli.ir.subgraphs import Control
from nncli.ir.types import ORIGIN, Array
from nncli.model.expressions.perturbation import perturbed
from nncli.model.modules import ModuleNode
from nncli.unknown import Unknown

if TYPE_CHECKING:
    from nncli.model.core.scope import Scope


def grad(scope: Scope, y: Value, x: Value) -> Value:
    """Entries that are picked from named values get the same entries of those values' slopes."""
    if not x.type.is_float:
        raise NncliError("`grad` is by real numbers, not indices", help="take it by a later node")
    part = next((part for part in scope.module.reads if part.value is x), None)
    if not scope.builder.is_strict:
        if not part or part.is_enclosed:
            scope.builder.report.warn(
                "in this run of format 1, a `grad` by a slice, a formula or a node inside a loop "
                "is 0 or incomplete, as it was in training",
                ORIGIN.get().span,
                help="train its recipe again for the true derivative",
            )
        return _slope(y, unaliased(x), {})
    if part and part.is_enclosed:
        return _by_inner_node(scope, y, part)
    if part and not _bypasses(y, x):
        return _slope(y, x, {})
    if part and part.type == "loop":  # its value is the stack of its last node
        return _by_inner_node(scope, y, part.nodes[-1])
    if not part and isinstance(x.op, View | Concat):
        return x.op(*(grad(scope, y, each) for each in x.node.inputs))
    if not part and isinstance(x.op, Gather):
        table, index = x.node.inputs
        return x.op(grad(scope, y, table), index)
    if part:
        raise NncliError(
            f"`grad` is by `{part.path}`, but its first argument is computed from the same "
            "numbers without reading that node",
            help="take it by a value that the first argument reads, such as a slice of a field "
            "or a node of a loop's body",
        )
    raise NncliError(
        "`grad` is by a field, a node, a tensor or entries of these, not by a formula",
        help="make the formula a node, and compute the first argument from that node",
    )


def _slope(y: Value, x: Value, equals: Mapping[Value, Value]) -> Value:
    """`equals` maps values that `y` reads to equal ones that depend on `x`."""
    reached = {x}
    for node in toposort([substitutions([y], equals).get(y, y)]):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            if isinstance(node.op, Sum) and node.op.rows:
                raise NncliError(
                    f"`grad` cannot pass through `{node.origin.path}`, which mixes rows",
                    help="freeze a `batch_norm`, or use `layer_norm` in its place",
                )
    return row_gradient(ops.real(y), x, equals)


def _by_inner_node(scope: Scope, y: Value, part: ModuleNode) -> Value:
    """From outside, the part is a stack that the later steps and nodes do not read."""
    container, zeros, rebuilt = perturbed(scope.builder, part)
    for node in set(toposort([y], rebuilt)).difference(toposort(rebuilt.values())):
        is_inside = f"{node.origin.path}.".startswith(f"{container.path}.")
        if is_inside and node.inputs and not node.origin.backward:
            raise NncliError(
                f"`grad` by `{part.path}` cannot pass through another `grad` "
                f"that goes through `{container.path}`",
                help=f"swap the two, so that the one by `{part.path}` is taken first",
            )
    return _slope(y, zeros, rebuilt)


def _bypasses(y: Value, x: Value) -> bool:
    """Whether `y` does not read `x`, but the same entries by another way, or the same loop."""
    nodes = toposort([y])
    read = {y, *(value for node in nodes for value in node.inputs)}
    if x in read or any(node.origin.backward for node in nodes):  # a constant slope reads nothing
        return False
    source = _source(x)
    sources = source.node.inputs if isinstance(source.op, Concat) else [source]
    if any(isinstance(each.op, Control) and each.node in nodes for each in sources):
        return True
    if isinstance(source.type.size, Unknown):
        return False
    execution = (node for node in nodes if not isinstance(node.op, View | Alias))
    used = {y, *(value for node in execution for value in node.inputs)}
    return any(np.isin(_entries(x), _entries(z)).any() for z in used if _source(z) is source)


def _source(x: Value) -> Value:
    while isinstance(x.op, View | Alias):
        x = x.node.inputs[0]
    return x


def _entries(x: Value) -> Array:
    """For each entry of `x`, this gives its place in `_source(x)`."""
    if isinstance((x := unaliased(x)).op, View):
        return x.op.view(_entries(x.node.inputs[0]))
    return np.arange(x.type.size).reshape(1, *x.shape)
