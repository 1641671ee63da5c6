"""A whole recipe to a model: fields, nodes and objective."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nncli.diagnostics import NncliError, Report
from nncli.ir.graph import Value, toposort
from nncli.ir.types import FLOAT, ORIGIN, Array, using
from nncli.model.core.budget import Budget
from nncli.model.core.scope import Mode, Scope
from nncli.model.estimators.estimator import FitTask
from nncli.model.modules import ModuleNode, TensorSpec
from nncli.model.objective.assembly import detached
from nncli.model.objective.objective import Objective
from nncli.recipe.tree import Item
from nncli.unknown import Unknown


@dataclass(frozen=True)
class Model:
    root: ModuleNode
    fields: dict[str, ModuleNode]
    tensors: dict[str, TensorSpec]
    objective: Objective
    dtype: str
    scope: Scope
    is_whole: bool
    """Whether everything in it could be built."""

    @property
    def fit_tasks(self) -> list[FitTask]:
        """Its fitted layers, each after those that feed it."""
        return self.scope.builder.fit_tasks

    @property
    def mode(self) -> Mode:
        return self.scope.builder.mode

    @property
    def clones(self) -> set[str]:
        return self.scope.builder.clones

    @property
    def used_blocks(self) -> set[str]:
        return self.scope.builder.used_blocks

    @property
    def unknown_types(self) -> set[str]:
        return self.scope.builder.unknown_types

    @property
    def is_sized(self) -> bool:
        """False while a fitted layer that leaves its size to the data is unsolved."""
        return not any(isinstance(self.units(site.owners[0]), Unknown) for site in self.fit_tasks)

    def units(self, owner: str) -> int | None:
        """The rows of a fitted layer's `weight`."""
        weight = self.tensors.get(f"{owner}.weight")
        return weight.value.shape[0] if weight and weight.value.shape else None

    def sizes_in(self, arrays: Mapping[str, Array]) -> dict[str, int]:
        """For `ModelSpec.sizes`: those that these tensors tell, and that it does not know yet."""
        return {
            site.family: len(weight)
            for site in self.fit_tasks
            for owner in site.owners
            if isinstance(self.units(owner), Unknown)
            and (weight := arrays.get(f"{owner}.weight")) is not None
            and weight.ndim == 2
            and len(weight)
        }

    def fitted_tensors(self) -> dict[str, list[str]]:
        """The names of each fitted layer's tensors, by its path."""
        found: dict[str, list[str]] = {}
        for path in (path for path, tensor in self.tensors.items() if tensor.role == "fitted"):
            owner, _, name = path.rpartition(".")
            found.setdefault(owner, []).append(name)
        return found

    def expression(self, name: str, item: Item) -> Value:
        """A further value of this model, such as one that a command line asks for."""
        builder = self.scope.builder
        builder.report = report = Report()
        builder.budget = Budget(report)
        builder.is_strict = True
        with using(FLOAT, self.dtype), builder.budget.enforced(), builder.attempt(name, item.span):
            return builder.expression(detached(self.scope, name), item)
        raise NncliError.of(report.diagnostics)

    def updates(self, computed: list[Value]) -> dict[str, Value]:
        """The buffers' new values after a training step that computes these values."""
        running = set(toposort(computed))
        latest: dict[str, Value] = {}
        with using(FLOAT, self.dtype):
            for tensor, change, trigger in self.scope.builder.updates:
                if trigger.node in running:
                    with using(ORIGIN, trigger.node.origin):
                        latest[tensor.path] = change(latest.get(tensor.path, tensor.value))
        return latest
