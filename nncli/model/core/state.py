"""This module holds the mutable state of one build: the tables that layers fill, and the errors.

It also caches the containers that `grad` has built again, to differentiate by a node inside them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nncli.diagnostics import Report, Span
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.model.core.budget import Budget
from nncli.model.core.namespace import Namespace
from nncli.model.estimators import FitTask
from nncli.model.lora import LoraTargets
from nncli.model.modules import BufferUpdate, ModuleNode, TensorSpec
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.tree import Item


@dataclass(frozen=True)
class Perturbation:
    """A `Perturbation` tells a build to add `zeros()` to the node at `path`.

    `grad` builds a loop, switch or clone a second time with these zeros. The derivative by them is
    the derivative by that node, at each step or slice.
    """

    path: str
    zeros: Callable[[], Value]
    """The function that returns the zeros of the step or slice being built."""

    def narrowed(self, pick: Callable[[Value], Value]) -> Perturbation:
        """Return the perturbation for a body, whose zeros `pick` takes from the outer ones."""
        return replace(self, zeros=lambda: pick(self.zeros()))

    def in_copy(self, clone: str, number: int, index: Value) -> Perturbation:
        """Return the perturbation for one copy of a clone, whose slice has this `index`.

        All copies share one graph, so each adds the zeros, masked to the wanted copy.
        """
        wanted, dot, rest = self.path.removeprefix(f"{clone}.").partition(".")
        if not self.path.startswith(f"{clone}."):
            return self
        if not wanted.isdigit():  # the node of all copies, stacked
            own = self.narrowed(lambda zeros: ops.lookup(zeros, index))
            return replace(own, path=f"{clone}.{number}.{wanted}{dot}{rest}")
        masked = self.narrowed(lambda zeros: ops.mask(ops.equal(index, int(wanted)), zeros))
        return replace(masked, path=f"{clone}.{number}{dot}{rest}")


class Perturbed(NamedTuple):
    """A `Perturbed` container was built again, with `zeros` added to one of its nodes."""

    container: ModuleNode
    zeros: Value
    rebuilt: dict[Value, Value]
    """For each value of the container, an equal value that depends on `zeros`."""


class Mixture(NamedTuple):
    """A `Mixture` blends the loss with its value for another row's targets."""

    share: Value
    """The share of the row's own targets."""
    others: dict[Value, Value]
    """For each tensor of the mixed fields, the other row's."""


class FieldChange(NamedTuple):
    """A `FieldChange` is a random layer's change to one tensor of a field that `with` names."""

    layer: ModuleNode
    field: str
    old: Value
    new: Value


@dataclass(eq=False)
class BuildState:
    """A `BuildState` is shared by all the scopes of one build."""

    report: Report
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The units that the data gave to fitted layers, by path without copy numbers."""
    specs: Mapping[str, FieldSpec] = field(default_factory=dict)
    fields: Mapping[str, ModuleNode] = field(default_factory=dict)
    is_format_1: bool = False
    """Whether the recipe is that of a run of format 1, whose expressions keep their old meaning."""
    families: Item | None = None
    """The recipe's `families` section."""
    lora: LoraTargets | None = None
    guessed: Collection[str] = ()
    """The fields whose ranks are guesses, as no data was read."""
    batch: int | None = None
    """The rows in a full batch of the stage. None means all of a split."""
    augmented: dict[str, ModuleNode] = field(default_factory=dict)
    """The last node that changed each field through its `with`."""
    changes: list[FieldChange] = field(default_factory=list)
    mixture: Mixture | None = None
    pending: list[Callable[[Namespace], None]] = field(default_factory=list)
    """What nodes have left until their body is built. Each gets all the names of that body."""
    tensors: dict[str, TensorSpec] = field(default_factory=dict)
    updates: list[BufferUpdate] = field(default_factory=list)
    fit_tasks: list[FitTask] = field(default_factory=list)
    draws: Counter[str] = field(default_factory=Counter)
    """How many random draws each node has made, by path."""
    clones: set[str] = field(default_factory=set)
    """The paths of the clones, without the numbers of any enclosing copies."""
    copy_counts: dict[str, int] = field(default_factory=dict)
    """How many copies each clone with `copies` has, by path."""
    perturbed: dict[ModuleNode, Perturbed] = field(default_factory=dict)
    """The cache of `Scope.perturb`."""
    first_failed: dict[Span | None, str] = field(default_factory=dict)
    """The path of the first node that failed at each span."""
    failures: int = 0
    """How many things failed to build, including those whose error was reported elsewhere."""

    def __post_init__(self) -> None:
        self.budget = Budget(self.report)
