"""This module lets a random layer change fields, so that a target follows its augmented input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nncli.diagnostics import AlreadyReported, NncliError, Span
from nncli.ir import ops
from nncli.ir.graph import Value, toposort
from nncli.ir.primitives.elementwise import StopTrainingGradient
from nncli.ir.primitives.indexing import Gather
from nncli.ir.whole_batch import all_rows
from nncli.model.batch_rows import in_any_batch
from nncli.model.core.scope import Scope
from nncli.model.core.state import FieldChange, Mixture
from nncli.model.dataflow import dependents, operands
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.model.modules import ModuleNode
from nncli.recipe.field_spec import MaskSpec


class Companions(NamedTuple):
    """`Companions` holds the fields that a random layer changes together with its input."""

    scope: Scope
    fields: list[ModuleNode]

    @classmethod
    def of(cls, scope: Scope, x: Value, names: Sequence[str], span: Span | None) -> Companions:
        """Find the fields `names`, and check that they still belong with the input `x`."""
        if names:
            scope.refuse_enclosed("`with`", span)
        fields = [scope.visible.find(name, span) for name in dict.fromkeys(names)]
        for field in fields:
            if field.kind != "field":
                advice = "name the fields that it is computed from, and put it below this node"
                raise NncliError(f"`{field.path}` is not a field", span, help=advice)
            if field.value is None:
                raise AlreadyReported()
            earlier = scope.state.augmented.get(field.path)
            if earlier and earlier.value and earlier.value.node not in toposort([x]):
                raise NncliError(
                    f"`{earlier.path}` has changed `{field.path}`, but not this input",
                    span,
                    help=f"take the input from `{earlier.path}`",
                )
            scope.state.augmented[field.path] = scope.module
        return cls(scope, [x for x in fields if x.path not in scope.state.guessed])

    def refuse_left_masks(self, x: Value, span: Span | None) -> None:
        """Refuse to move `x` alone if it comes from a picture that has a mask."""
        read = fed_inputs([x], FeedKind.FIELD)
        for name, spec in self.scope.state.specs.items():
            if isinstance(spec, MaskSpec) and spec.aligned_with in read:
                raise NncliError(
                    f"`{self.scope.path}` moves `{spec.aligned_with}`, but not its mask `{name}`",
                    span,
                    help=f"add `with: {name}`, or `with: []` if the mask is to stay as it is",
                )

    def change(self, function: Callable[[Value, ModuleNode], Value]) -> None:
        """Replace each tensor of each field by `function(tensor, field)`, for all later nodes."""
        for field in self.fields:
            for module in field.walk():
                old = module.value
                assert old
                # A node of its own, or the loss's weighting would look through a mere view.
                module.value = StopTrainingGradient()(function(old, field))
                change = FieldChange(self.scope.module, field.path, old, module.value)
                self.scope.state.changes.append(change)

    def mix(self, share: Value) -> None:
        """Weight the loss by `share`, and by the rest the loss for the previous row's fields."""
        if not self.fields:
            return
        if self.scope.state.mixture:
            raise NncliError("only one node can mix targets", help="remove `with` from the other")
        self.change(lambda x, _: x)  # what was computed from them so far stays as it is
        own = [x.value for field in self.fields for x in field.walk() if x.value]
        others = dict(zip(own, previous_row(self.scope, own), strict=True))
        self.scope.state.mixture = Mixture(share, others)


def check_changed_fields(scope: Scope, scored: Sequence[Value]) -> None:
    """Refuse to combine a random layer's result with a copy of a field from before its change.

    A whole branch above the layer, with its own tensors, may still score the unchanged field.
    """
    state = scope.state
    nodes = toposort(scored) if state.changes else []
    learned = dependents((tensor.value for tensor in state.tensors.values()), nodes)
    for layer, field, old, new in state.changes:
        changed = dependents(filter(None, [layer.value]), nodes)
        stale = dependents([old], nodes) - dependents([new], nodes) - changed - learned
        meetings = (node for node in nodes if not changed.isdisjoint(node.inputs))
        if found := next((x for node in meetings for x in node.inputs if x in stale), None):
            sources = operands(found, toposort([found])) & stale
            reader = next((x for x in scope.module.walk() if x.value in sources), layer)
            state.report.error(
                f"`{reader.path}` reads `{field}` before `{layer.path}` changes it, "
                "so the two would not match",
                reader.span,
                help=f"move it below `{layer.path}`",
            )
            return


def previous_row(scope: Scope, values: Sequence[Value]) -> Sequence[Value]:
    """Return the values of the row before this one in the batch. The first row gets the last's."""

    def build(inner: Scope) -> list[Value]:
        index = inner.row_index
        assert index and index.type.classes is not None
        before = ops.where(ops.equal(index, 0), index.type.classes, index) - 1
        return [Gather()(all_rows(x, index), before) for x in values]

    return in_any_batch(scope, build)
