"""This module implements `grad(y, x)`: it finds what `x` names, and differentiates by it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.autodiff import row_gradient
from nncli.ir.graph import Value, substitutions, toposort
from nncli.ir.primitives.elementwise import unaliased
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.views import Concat, View
from nncli.ir.subgraphs import Control
from nncli.ir.types import ORIGIN
from nncli.ir.whole_batch import AllRows, WholeBatch
from nncli.model.core.scope import Scope
from nncli.model.dataflow import computed_from, dependents, flat_indices, operands, view_base
from nncli.model.modules import ModuleNode, is_within
from nncli.unknown import Unknown


def grad(scope: Scope, y: Value, x: Value) -> Value:
    """Return the derivative of the row's `sum(y)` by `x`.

    `x` is a named value or a selection from such values: `grad(u, p[0])` is `grad(u, p)[0]`.
    """
    if not x.type.is_float:
        raise NncliError("`grad` is by real numbers, not indices", help="take it by a later node")
    module = next((module for module in scope.module.reads if module.value is x), None)
    if scope.state.is_format_1:
        if not module or module.is_enclosed:
            scope.state.report.warn(
                "in this run of format 1, a `grad` by a slice, a formula or a node inside a loop "
                "is 0 or incomplete, as it was in training",
                ORIGIN.get().span,
                help="train its recipe again for the true derivative",
            )
        return _derivative(scope, y, unaliased(x), {})
    if module and module.is_enclosed:
        return _by_inner_node(scope, y, module)
    if module and not _bypasses(y, x):
        return _derivative(scope, y, x, {})
    if module and module.type == "loop":  # its value is the stack of its last node
        return _by_inner_node(scope, y, module.nodes[-1])
    if not module and isinstance(x.op, View | Concat):
        return x.op(*(grad(scope, y, each) for each in x.node.inputs))
    if not module and isinstance(x.op, Gather):
        table, index = x.node.inputs
        return x.op(grad(scope, y, table), index)
    if module:
        raise NncliError(
            f"`grad` is by `{module.path}`, but its first argument is computed from the same "
            "numbers without reading that node",
            help="take it by a value that the first argument reads, such as a slice of a field "
            "or a node of a loop's body",
        )
    raise NncliError(
        "`grad` is by a field, a node, a tensor or elements of these, not by a formula",
        help="make the formula a node, and compute the first argument from that node",
    )


def _derivative(scope: Scope, y: Value, x: Value, equals: Mapping[Value, Value]) -> Value:
    """Differentiate `y` by `x`. `equals` maps values that `y` reads to equal ones that read `x`."""
    nodes = toposort([substitutions([y], equals).get(y, y)])
    from_x = dependents([x], nodes)
    for node in nodes:
        if isinstance(node.op, AllRows | WholeBatch) and not from_x.isdisjoint(node.inputs):
            raise NncliError(
                "`grad` cannot pass through `all_rows` or `mixup`, which mix rows",
                help="take it by a later value, or put `all_rows` around the `grad`",
            )
        if isinstance(node.op, Sum) and node.op.rows and node.inputs[0] in from_x:
            raise NncliError(
                f"`grad` cannot pass through `{node.origin.path}`, which mixes rows",
                help="freeze a `batch_norm`, or use `layer_norm` in its place",
            )
    return scope.state.budget.derivative(nodes, lambda: row_gradient(ops.real(y), x, equals))


def _by_inner_node(scope: Scope, y: Value, module: ModuleNode) -> Value:
    """Differentiate by a node inside a loop, case or clone.

    Its outer value is a stack that later steps do not read, so the container is built again.
    """
    if module not in scope.state.perturbed:  # a second derivative must find the same zeros
        scope.state.perturbed[module] = scope.perturb(module)
    container, zeros, rebuilt = scope.state.perturbed[module]
    for node in set(toposort([y], rebuilt)).difference(toposort(rebuilt.values())):
        is_inside = is_within(node.origin.path, container.path)
        if is_inside and node.inputs and not node.origin.backward:
            raise NncliError(
                f"`grad` by `{module.path}` cannot pass through another `grad` "
                f"that goes through `{container.path}`",
                help=f"swap the two, so that the one by `{module.path}` is taken first",
            )
    return _derivative(scope, y, zeros, rebuilt)


def _bypasses(y: Value, x: Value) -> bool:
    """Tell whether `y` does not read `x`, yet reads the same elements or the same loop."""
    nodes = toposort([y])
    if x in operands(y, nodes) or any(node.origin.backward for node in nodes):
        return False  # a derivative that is constant reads nothing
    source = view_base(x)
    sources = source.node.inputs if isinstance(source.op, Concat) else [source]
    if any(isinstance(each.op, Control) and each.node in nodes for each in sources):
        return True
    if isinstance(source.type.size, Unknown):
        return False
    used = computed_from(y, nodes)
    return any(
        np.isin(flat_indices(x), flat_indices(z)).any() for z in used if view_base(z) is source
    )
