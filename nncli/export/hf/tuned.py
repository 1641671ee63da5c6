"""This module finds the one `pretrained` node of a saved model, with its base and its adapters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from nncli.diagnostics import NncliError
from nncli.inference.ensemble import Ensemble
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import toposort
from nncli.ir.types import Array
from nncli.model.lora import LORA_A, LORA_B, adapted_nodes
from nncli.model.modules import ModuleNode, TensorSpec, joined
from nncli.model.pretrained.family import Family, find_family, own_families, read_family
from nncli.model.pretrained.layer import Pretrained
from nncli.model.pretrained.pooling import PoolingMode
from nncli.sources.hub import CONFIG_FILE, Repository
from nncli.sources.weight_files import WeightFiles
from nncli.wording import some

Files = dict[str, Any]
"""The contents of a folder by name: bytes, or what a `.json` or `.safetensors` file holds."""


class Adapter(NamedTuple):
    """An `Adapter` is a `dense` node with the values of its two matrices."""

    node: ModuleNode
    a: Array
    b: Array


@dataclass(frozen=True)
class TunedModel:
    """A `TunedModel` is a saved model, seen from its `pretrained` node."""

    saved: SavedModel
    node: ModuleNode
    layer: Pretrained
    files: WeightFiles
    family: Family

    @classmethod
    def of(cls, saved: SavedModel) -> TunedModel:
        if isinstance(saved, Ensemble):
            raise NncliError(
                f"the run is an ensemble of {len(saved.members)} models, and the folder holds one",
                help="export a member, such as `RUN/folds/0`, or all of them with `--onnx`",
            )
        nodes = [
            x
            for x in saved.model.root.walk()
            if isinstance(x.layer, Pretrained) and not x.repeats and _owns_tensors(x)
        ]
        if len(nodes) != 1:
            found = f"{len(nodes)}: {some([node.path for node in nodes])}" if nodes else "none"
            message = f"`--hf` writes one `pretrained` node, and the run has {found}"
            raise NncliError(message, help="`--onnx` writes any model")
        node, layer = nodes[0], nodes[0].layer
        assert isinstance(layer, Pretrained) and layer.config and layer.config.family
        files = next(tensor.pretrained.files for tensor in node.tensors() if tensor.pretrained)
        mapped = (saved.weights.mapped.get(tensor.path) for tensor in node.tensors())
        if (file := next((x.file for x in mapped if x), None)) and not file.is_on_hub:
            # The base may have moved with its run.
            files = WeightFiles(Repository(file.path.parent), files.prefixes, files.renames)
        own = own_families(saved.recipe.section("families"))
        return cls(saved, node, layer, files, read_family(find_family(layer.config.family, own)))

    @property
    def base(self) -> Repository:
        return self.files.repository

    @cached_property
    def config(self) -> dict[str, Any]:
        """The base's config.json."""
        self.base.file(CONFIG_FILE)
        return dict(self.base.json(CONFIG_FILE))

    @property
    def pooling(self) -> tuple[PoolingMode, bool]:
        """How `.pooled` is made, and whether it is then normalised."""
        config = self.layer.config
        assert config
        return self.layer.pooling or config.pooling or self.family.pooling, config.normalize

    @cached_property
    def is_language_model(self) -> bool:
        """Whether the run uses the node's logits, or might as it has no outputs."""
        if self.family.logits is None:
            return False
        output_layer = self.node.members[self.family.logits]
        outputs = self.saved.model.objective.outputs.values()
        is_read = any(x.origin.path == output_layer.path for x in toposort(outputs))
        return is_read or not outputs or LORA_A in output_layer.members

    @cached_property
    def is_sentence_model(self) -> bool:
        is_text = self.family.vocabulary is not None
        return is_text and not self.is_language_model and bool(self.base.find("modules.json"))

    @property
    def tensors(self) -> dict[str, TensorSpec]:
        """The node's tensors but its adapters, by their paths inside it."""
        return {x.pretrained.name: x for x in self.node.tensors() if x.pretrained}

    @property
    def adapters(self) -> dict[str, Adapter]:
        """The adapters, by their nodes' paths inside the node."""
        weights, start = self.saved.weights, f"{self.node.path}."
        return {
            x.path.removeprefix(start): Adapter(
                x, weights[f"{x.path}.{LORA_A}"], weights[f"{x.path}.{LORA_B}"]
            )
            for x in adapted_nodes(self.node)
            if _owns_tensors(x)
        }

    @property
    def prefix(self) -> str:
        """What a class with a head puts before the names of the body."""
        return next(iter(self.family.prefixes), "")

    def prefixed(self, name: str) -> str:
        """Return a name as a class with a head has it. The output layer lies outside the body."""
        return name if name.partition(".")[0] == self.family.logits else joined(self.prefix, name)


def _owns_tensors(node: ModuleNode) -> bool:
    """Tell whether a node's tensors are its own, which those of a `use` or within one are not."""
    return all(x.tensor.path == x.path for x in node.walk() if x.tensor)
