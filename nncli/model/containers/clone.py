"""The `clone` node applies a body to each slice of its input.

The body is built for one slice, and then vectorised over all of them with `Vmap`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nncli.diagnostics import AlreadyReported, NncliError
from nncli.ir import noise, ops
from nncli.ir.graph import Value, rewrite, toposort
from nncli.ir.primitives.elementwise import StopTrainingGradient
from nncli.ir.primitives.indexing import Gather
from nncli.ir.subgraphs import argument, created_after
from nncli.ir.types import ShapeError, Type
from nncli.ir.vmap import Vmap, stacks_of
from nncli.model.containers.inverse import back_through
from nncli.model.core.scope import Inputs, Scope
from nncli.model.dataflow import dependents
from nncli.model.estimators import FitTask
from nncli.model.layer_types.base import Layer, layer
from nncli.model.modules import (
    BufferUpdate,
    Ends,
    ModuleNode,
    enclose,
    inner_modules,
    is_within,
    values_of,
)
from nncli.recipe.options import Bool, Raw

Change = Callable[[Value], Value]


class _Built(NamedTuple):
    """A `_Built` is one build of the body: the shared one, or that of one copy."""

    module: ModuleNode
    updates: list[BufferUpdate]
    fit_tasks: list[FitTask]
    signature: Hashable
    """A key that is equal for copies whose graphs are equal.

    Copies differ only in where a stage stops the gradient, or freezes a `batch_norm`.
    """


@layer("clone")
class Clone(Layer):
    """Applies its body to each slice along the first axis, and stacks the results.

    `NAME.NODE` is a body node, stacked. With copies, `NAME.0.NODE` is that of the first slice.
    """

    body: Raw
    """Nodes, as in `model`. They see `input`, which is one slice, and the names around them."""
    copies: Bool = False
    """Whether each slice has parameters of its own. `train.copies` changes it."""

    def apply(self, scope: Scope, inputs: Inputs) -> Value:
        (x,) = inputs
        scope.state.clones.add(scope.family)
        if x is None or not x.shape:
            self._build(scope, None, scope.key)  # for its errors
            advice = "cut an image into fields with `patches`"
            raise ShapeError("a scalar has no slices", help=advice) if x else AlreadyReported()
        one, index = argument(x.type.reshaped(x.shape[1:])), argument(Type((), "int64"))
        key, given = noise.derive(scope.key, index), {one: x, index: ops.arange(x.shape[0])}
        if dict(scope.mode.copies).get(scope.family, self.copies):
            return self._copied(scope, given, key)
        if scope.perturbation:
            own = scope.perturbation.narrowed(lambda zeros: Gather()(zeros, index))
            scope = replace(scope, perturbation=own)
        built, vmap = self._build(scope, one, key), _vmap(given, pooled=True)
        modules = inner_modules(scope.module.nodes)
        enclose(modules, [vmap[value] for value in values_of(modules)])
        scope.state.fit_tasks += [_pooled(task, vmap) for task in built.fit_tasks]
        for tensor, change, trigger, node in built.updates:
            shared = _remade(change, tensor.value, lambda each: _averaged(vmap, each))
            scope.state.updates.append(
                BufferUpdate(tensor, shared, trigger and vmap.mapped(trigger), node)
            )
        assert scope.module.body_ends
        return vmap[scope.module.body_ends.output]

    def _build(self, scope: Scope, one: Value | None, key: Value) -> _Built:
        """Build the body for the slice `one`. The caller maps its updates and fit tasks."""
        state, path, given = scope.state, scope.path, scope.input("input", one)
        updates, tasks, failures = len(state.updates), len(state.fit_tasks), state.failures
        inside = replace(scope, key=key, in_clone=True)
        last = inside.seeing({"input": given}).build_nodes(self.body, given)
        given.is_enclosed = True
        cuts, evaluating = (
            frozenset(x.removeprefix(root) for x in paths for root in roots if is_within(x, root))
            for paths, roots in (
                (scope.mode.cut, [path]),
                (scope.mode.evaluating, [path, scope.owner]),
            )
        )
        buffers = tuple(x.tensor.path.removeprefix(path) for x in state.updates[updates:])
        signature = cuts, evaluating, buffers
        built = _Built(scope.module, state.updates[updates:], state.fit_tasks[tasks:], signature)
        del state.updates[updates:], state.fit_tasks[tasks:]
        if one:
            if state.failures > failures or not (last and last.value):
                raise AlreadyReported()
            scope.module.body_ends = Ends(one, last.value)
        return built

    def _copied(self, scope: Scope, given: dict[Value, Value], key: Value) -> Value:
        """Build a body with its own tensors for each slice, and map the equal ones together."""
        (one, x), (index, _) = given.items()
        if scope.state.copy_counts.setdefault(scope.owner, x.shape[0]) != x.shape[0]:
            count = scope.state.copy_counts[scope.owner]
            message = f"`{scope.owner}` has {count} copies, but this input has {x.shape[0]} slices"
            raise NncliError(message, help="give it as many slices as it first had")
        alike: dict[Hashable, dict[int, _Built]] = {}
        for number in scope.state.budget.instances(x.shape[0]):
            inner = scope.member(str(number), "copy", scope.module.span)
            inner.module.reads.append(scope.module)
            copies = (*scope.copies, (scope.family, number))
            inner = replace(inner, family=scope.family, copies=copies)
            if scope.perturbation:
                own = scope.perturbation.in_copy(scope.path, number, index)
                inner = replace(inner, perturbation=own)
            own_slice = StopTrainingGradient()(one) if inner.cut is inner.module else one
            built = self._build(inner, own_slice, key)
            alike.setdefault(built.signature, {})[number] = built
        if len(alike) == 1:
            stacks = _map_copies(scope, list(alike.popitem()[1].values()), given)
        else:
            groups = []
            for group in alike.values():
                picked = {each: _picked(stack, list(group)) for each, stack in given.items()}
                groups.append(_map_copies(scope, list(group.values()), picked))
            order = np.argsort([number for group in alike.values() for number in group]).tolist()
            stacks = [_picked(ops.concat(same, 0), order) for same in zip(*groups, strict=True)]
        first = scope.module.nodes[0]
        _add_stacks(scope.module, first, dict(zip(inner_modules([first]), stacks, strict=True)))
        return stacks[0]

    def invert(self, module: ModuleNode, y: Value) -> Value:
        copies = [module] if module.body_ends else module.nodes
        one = argument(y.type.reshaped(y.shape[1:]))
        assert copies[0].body_ends
        x = back_through(copies[0], copies[0].body_ends, one)
        return _vmap({one: y} | _tensor_stacks(copies), pooled=False)[x]


def _vmap(given: dict[Value, Value], *, pooled: bool) -> Vmap:
    """Make the `Vmap` that replaces each key of `given` by its stack. The first is the slice."""
    one, stack = next(iter(given.items()))
    return Vmap(stack.shape[0], given, created_after(one), pooled)


def _map_copies(scope: Scope, copies: list[_Built], given: dict[Value, Value]) -> list[Value]:
    """Vectorise equal copies: the first one's graph runs with all their tensors stacked.

    Return the stack of each of a copy's `inner_modules`, the first of which is the copy itself.
    """
    first, modules = copies[0], [copy.module for copy in copies]
    vmap = _vmap(given | _tensor_stacks(modules), pooled=False)

    def of_copy(number: int, value: Value) -> Value:
        return ops.subscript(vmap[value], [number])

    for same in zip(*(copy.fit_tasks for copy in copies), strict=True):
        owners = tuple(owner for task in same for owner in task.owners)
        values = {
            name: ops.reshape(vmap[value], (len(owners), *value.shape[1:]))
            for name, value in same[0].values.items()
        }
        scope.state.fit_tasks.append(replace(same[0], owners=owners, values=values))
    for number, copy in enumerate(copies):
        own = partial(of_copy, number)

        for (tensor, *_, node), (_, change, trigger, _) in zip(
            copy.updates, first.updates, strict=True
        ):
            remade = _remade(change, tensor.value, own)
            scope.state.updates.append(
                BufferUpdate(tensor, remade, trigger and vmap.mapped(trigger), node)
            )

    assert first.module.body_ends
    for module in modules:
        module.value = first.module.body_ends.output
    stacks = [vmap[value] for value in values_of(inner_modules([first.module]))]
    for same_modules in zip(*(inner_modules([module]) for module in modules), strict=True):
        value = values_of(same_modules)[0]
        enclose(same_modules, [of_copy(number, value) for number in range(len(copies))])
    return stacks


def _add_stacks(parent: ModuleNode, like: ModuleNode, stacks: dict[ModuleNode, Value]) -> None:
    """Give `parent` a result for each member of the copy `like`, unless a copy has its name."""
    for name, member in like.members.items():
        if member in stacks and name not in parent.members:
            path, kind = f"{parent.path}.{name}", "case" if member.type == "case" else "stack"
            stack = ModuleNode(path, kind, member.span, stacks[member], "result", is_enclosed=True)
            parent.members[name] = stack
            _add_stacks(stack, member, stacks)


def _tensor_stacks(copies: Sequence[ModuleNode]) -> dict[Value, Value]:
    """Map each tensor of the first copy to the stack of that tensor in all copies."""
    same = zip(*(copy.tensors() for copy in copies), strict=True)
    return stacks_of({each[0].value: [tensor.value for tensor in each] for each in same})


def _pooled(task: FitTask, vmap: Vmap) -> FitTask:
    """Return the fit task of a shared layer, whose samples come from all slices."""

    def pooled(value: Value) -> Value:
        copies, samples, features = value.shape
        stack = vmap[value]
        stack = stack if copies == 1 else ops.transpose(stack, [1, 0, 2, 3])
        return ops.reshape(stack, (copies, vmap.count * samples, features))

    return replace(task, values={name: pooled(value) for name, value in task.values.items()})


def _picked(stack: Value, numbers: list[int]) -> Value:
    return ops.lookup(stack, ops.constant(numbers))


def _averaged(vmap: Vmap, value: Value) -> Value:
    """Return the mean of a value over the slices, or the value if they share it."""
    mapped = vmap.mapped(value)
    return ops.mean(mapped, 0) if len(mapped.shape) > len(value.shape) else mapped


def _remade(change: Change, buffer: Value, outside: Change) -> Change:
    """Return a buffer's `change`, with `outside` applied to what it reads from the slice."""
    old = argument(buffer.type)
    new = change(old)
    nodes = toposort([new])
    from_old = dependents([old], nodes)
    steps = (node for node in nodes if node.outputs[0] in from_old)
    read = [x for node in steps for x in node.inputs] or [new]
    mapped = {x: outside(x) for x in read if x not in from_old}
    return lambda given: rewrite([new], mapped | {old: given})[0]
