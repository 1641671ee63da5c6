"""The `Model` class: a recipe's graph and tensors, as `ModelSpec.build` returns them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nncli.ir.graph import Value, toposort
from nncli.ir.types import FLOAT, ORIGIN, Array, using
from nncli.model.core.scope import Mode
from nncli.model.estimators.estimator import FitTask
from nncli.model.modules import BufferUpdate, ModuleNode, TensorSpec
from nncli.model.objective.objective import Objective
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.unknown import Unknown


@dataclass(frozen=True)
class Model:
    """A `Model` holds the results of building a recipe in one `Mode`. It holds no weights."""

    root: ModuleNode
    """The module of the `model` section, whose members are the top-level nodes."""
    fields: dict[str, ModuleNode]
    tensors: dict[str, TensorSpec]
    objective: Objective
    dtype: str
    mode: Mode
    names: Names
    """The values of the recipe's `$` references."""
    fit_tasks: list[FitTask]
    """The fitted layers, each after those that feed it."""
    buffer_updates: list[BufferUpdate]
    clones: set[str]
    """The paths of the clones, without the numbers of any enclosing copies."""
    used_blocks: set[str]
    unknown_types: set[str]
    """The layer types that the recipe names, but that are not registered."""
    expression: Callable[[str, Item], Value]
    """The function that evaluates one more named expression on this model's nodes."""
    is_whole: bool
    """Whether everything in the recipe could be built."""

    @property
    def is_sized(self) -> bool:
        """Whether every fitted layer's size is known. One without `units` must be solved first."""
        return not any(isinstance(self.units(task.owners[0]), Unknown) for task in self.fit_tasks)

    def units(self, owner: str) -> int | None:
        """Return the number of rows in the `weight` of the fitted layer at `owner`."""
        weight = self.tensors.get(f"{owner}.weight")
        return weight.value.shape[0] if weight and weight.value.shape else None

    def sizes_in(self, arrays: Mapping[str, Array]) -> dict[str, int]:
        """Return the sizes that `arrays` give to unsized fitted layers, for `ModelSpec.sizes`."""
        return {
            task.family: len(weight)
            for task in self.fit_tasks
            for owner in task.owners
            if isinstance(self.units(owner), Unknown)
            and (weight := arrays.get(f"{owner}.weight")) is not None
            and weight.ndim == 2
            and len(weight)
        }

    def fitted_tensors(self) -> dict[str, list[str]]:
        """Return the names of each fitted layer's tensors, by the layer's path."""
        found: dict[str, list[str]] = {}
        for path in (path for path, tensor in self.tensors.items() if tensor.role == "fitted"):
            owner, _, name = path.rpartition(".")
            found.setdefault(owner, []).append(name)
        return found

    def updates(self, computed: list[Value]) -> dict[str, Value]:
        """Return the buffers' new values after a training step that computes these values."""
        running = set(toposort(computed))
        latest: dict[str, Value] = {}
        with using(FLOAT, self.dtype):
            for tensor, change, trigger in self.buffer_updates:
                if trigger.node in running:
                    with using(ORIGIN, trigger.node.origin):
                        latest[tensor.path] = change(latest.get(tensor.path, tensor.value))
        return latest
