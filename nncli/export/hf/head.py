"""This module describes the head of a `TunedModel`: all that the run adds to its node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nncli.data.encoders import IndexEncoder, MultiLabelEncoder, NumberEncoder
from nncli.export.hf.tuned import Files, TunedModel
from nncli.ir.graph import Graph, Node, Value, inputs_of, toposort
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.elementwise import Add, Copy, Divide, Multiply, Subtract, unaliased
from nncli.ir.primitives.views import View
from nncli.ir.types import Array
from nncli.model.dataflow import dependents, view_base

HEAD_FILE, HEAD_TENSORS = "head.json", "head.safetensors"
_PROBE = 2.0**10  # so large that subtracting the bias costs the weights no precision


class Affine(NamedTuple):
    """An `Affine` head computes `weight @ pooled + bias`."""

    weight: Array
    bias: Array


@dataclass(frozen=True)
class Head:
    """A `Head` computes the `outputs` that are not simply values of the `pretrained` node."""

    tuned: TunedModel
    outputs: dict[str, dict[str, Any]]
    """The labels, or the columns and scaling, of each output."""
    affine: Affine | None
    """The whole head, if it is an affine map of `.pooled`, with a target's scaling folded in."""

    @classmethod
    def of(cls, tuned: TunedModel) -> Head | None:
        """Return the head, or None if the node alone computes the run's outputs."""
        objective, node = tuned.saved.model.objective, tuned.node
        own = {unaliased(x.value) for x in (node, *node.members.values()) if x.value}
        outputs = {
            name: objective.targets[name].prediction if name in objective.targets else value
            for name, value in objective.outputs.items()
            if unaliased(value) not in own or isinstance(_encoder(tuned, name), NumberEncoder)
        }
        assert node.ends
        fields = {view_base(x.value) for x in tuned.saved.model.fields.values() if x.value}
        has_stem = view_base(node.ends.input) not in fields  # layers or a formula before the node
        if not (outputs or has_stem):
            return None
        described = {name: _described(tuned, name) for name in outputs}
        if len(outputs) != 1 or has_stem:
            return cls(tuned, described, None)
        ((name, value),) = outputs.items()
        affine, about = _affine(tuned, value), described[name]
        if affine is None or "log_shift" in about or (len(value.shape) > 1 and "labels" in about):
            return cls(tuned, described, None)
        scale, offset = np.array(about.pop("scale", [1])), np.array(about.pop("offset", [0]))
        folded = affine.weight * scale[:, None], affine.bias * scale + offset
        return cls(tuned, described, Affine(*(x.astype(affine.bias.dtype) for x in folded)))

    def files(self) -> Files:
        """Return the files that hold the head beside the model."""
        saved, (pooling, normalize) = self.tuned.saved, self.tuned.pooling
        about = {"pooling": pooling, "normalize": normalize, "outputs": self.outputs}
        if self.affine:
            return {HEAD_FILE: {"form": "affine", **about}, HEAD_TENSORS: self.affine._asdict()}
        sections = {
            key: saved.recipe.section(key) for key in ("blocks", "model", "lora", "outputs")
        }
        recipe = {key: item.plain() for key, item in sections.items() if item}
        inside = {tensor.path for tensor in self.tuned.node.tensors()}
        tensors = {path: saved.weights[path] for path in saved.model.tensors if path not in inside}
        return {HEAD_FILE: {"form": "nodes", **about, "recipe": recipe}, HEAD_TENSORS: tensors}


def _encoder(tuned: TunedModel, name: str) -> object:
    """Return the encoder of the field that an output predicts, or None."""
    saved = tuned.saved
    return saved.encoders[name] if name in saved.model.objective.targets else None


def _described(tuned: TunedModel, name: str) -> dict[str, Any]:
    if isinstance(encoder := _encoder(tuned, name), IndexEncoder):
        return {"labels": list(encoder.labels)}
    if isinstance(encoder, MultiLabelEncoder):
        return {"labels": list(encoder.labels), "problem_type": "multi_label_classification"}
    if not isinstance(encoder, NumberEncoder):
        return {}
    offset, scale = (x.ravel().tolist() for x in encoder.scaling.arrays(encoder.shape))
    about = {"columns": list(encoder.columns), "scale": scale, "offset": offset}
    return about if encoder.log_shift is None else about | {"log_shift": encoder.log_shift}


def _affine(tuned: TunedModel, output: Value) -> Affine | None:
    """Return `output` as an affine map of `.pooled`, if it is one, by probing it on each axis."""
    pooled, weights = tuned.node.members["pooled"].value, tuned.saved.weights
    assert pooled
    nodes = toposort([output], [pooled])
    varying = dependents([pooled], nodes)
    if len(pooled.shape) != 1 or output not in varying:
        return None
    paths = {tensor.value: path for path, tensor in tuned.saved.model.tensors.items()}
    read = [x for x in inputs_of([output]) if x.node in nodes]
    if not (paths.keys() >= set(read) and all(_is_affine(node, varying) for node in nodes)):
        return None
    (width,) = pooled.shape
    probes = _PROBE * np.eye(1 + width, width, -1, pooled.type.dtype)
    arrays = [probes, *(weights[paths[x]][None] for x in read)]
    (found,) = interpret(Graph((pooled, *read), (output,)), arrays, rows=len(probes))
    found = found.reshape(len(probes), -1)
    return Affine((found[1:] - found[0]).T / _PROBE, found[0])


def _is_affine(node: Node, varying: set[Value]) -> bool:
    """Tell whether a node is affine in those of its operands that vary."""
    varies = [x in varying for x in node.inputs]
    if not any(varies):
        return True
    if isinstance(node.op, Contract | Multiply):
        return not all(varies)
    if isinstance(node.op, Divide):
        return not varies[1]
    return isinstance(node.op, View | Copy | Add | Subtract) and node.outputs[0].type.is_float
