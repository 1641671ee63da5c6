"""This module reads a recipe's `lora` section, and chooses the `dense` nodes that get adapters."""

from __future__ import annotations

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Self

from pydantic import model_validator

from nncli.diagnostics import NncliError, Report
from nncli.model.modules import ModuleNode, joined
from nncli.model.selectors import select, selected_type
from nncli.recipe.options import Count, OneOrMany, OptionError, Options, Positive, Share, Text

LORA_A, LORA_B = "lora_A.weight", "lora_B.weight"
"""The names of an adapter's tensors in its node, as in PEFT."""
ALL_ADAPTERS = "*.lora_*"
"""The selector of those tensors."""


class LoraOptions(Options):
    """Low-rank adapters: a `dense` node then computes `Wx + (alpha / rank) B(Ax)`."""

    targets: OneOrMany[Text]
    """Selectors: the `dense` nodes to adapt, or containers of them."""
    rank: Count = 8
    """The rows of `A`, and the columns of `B`."""
    alpha: Positive = 16
    """The adapter's result is multiplied by `alpha / rank`."""
    dropout: Share = 0
    """The rate of a dropout on the adapter's input."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.targets:
            raise OptionError("`targets` is empty", "targets", "name a node, or remove `lora`")
        return self

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


@dataclass
class LoraTargets:
    """`LoraTargets` matches the selectors with each `dense` node as it is built, under `root`."""

    options: LoraOptions
    root: ModuleNode
    output_layers: set[str] = field(default_factory=set)
    """The nodes that give a pretrained language model's logits."""
    matched: set[str] = field(default_factory=set)
    """The selectors that have reached a node."""

    def includes(self, owner: str, family: str, *, is_tied: bool) -> bool:
        """Tell whether a node gets an adapter. Its `use` nodes and its copies get the same answer.

        An output layer, or a node with another's weight, needs a selector that ends in its name.
        """
        names = family.split(".")
        paths, module, types = list(accumulate(names, joined)), self.root, set()
        for name in owner.split("."):
            module = module.members[name]
            types.add(module.type)
        found = {
            selector
            for selector in self.options.targets
            if selected_type(selector) in types - {"copy"}
            or any(fnmatchcase(path, selector) for path in paths)
        }
        if is_tied or family in self.output_layers:
            found = {selector for selector in found if selector.split(".")[-1] == names[-1]}
        self.matched |= found
        return bool(found)

    def check(self, report: Report) -> None:
        """Report each selector that has reached no node of the finished model."""
        for index, selector in enumerate(self.options.targets):
            if selector not in self.matched:
                with report.catching(self.options.span("targets", index)):
                    inside = [x for found in select(self.root, selector) for x in found.walk()]
                    if not any(module.is_incomplete for module in inside):
                        message = f"`{selector}` reaches no `dense` node that can take an adapter"
                        raise NncliError(message, help=_advice(inside))


def _advice(inside: list[ModuleNode]) -> str:
    if any(module.type == "dense" for module in inside):
        return (
            "for a `use`, name the original; for a clone, leave out the numbers of its copies; "
            "for an output layer or a node with `weight`, end the selector with its name"
        )
    return "name a `dense` node, or a container of some; `nncli inspect` lists the nodes"


def adapted_nodes(root: ModuleNode) -> list[ModuleNode]:
    """Return the nodes in `root` that have an adapter."""
    return [module for module in root.walk() if LORA_A in module.members]


def frozen_by_lora(root: ModuleNode) -> set[str]:
    """Return the other tensors of the adapted nodes, and of the `pretrained` nodes around them."""
    nodes = adapted_nodes(root)
    bases = [x for x in root.walk() if x.type == "pretrained" and adapted_nodes(x)]
    adapters = {node.members[name].tensor for node in nodes for name in (LORA_A, LORA_B)}
    return {x.path for node in nodes + bases for x in node.tensors() if x not in adapters}
