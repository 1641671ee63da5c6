"""This module writes a `TunedModel` whole: config.json, and its tensors with any adapters added.

The tensors keep the run's dtype, as rounding to a base's 16 bits would lose small updates.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError
from nncli.export.hf.head import Head
from nncli.export.hf.tuned import Files, TunedModel
from nncli.ir.graph import toposort
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import Array
from nncli.model.modules import ModuleNode, TensorSpec
from nncli.model.pretrained.family import ClassifierHead
from nncli.sources.hub import CONFIG_FILE
from nncli.sources.weight_files import WEIGHTS_FILE

_CLASSIFIERS = ("classifier", "pre_classifier", "score")
"""The names of the modules by which `transformers` classifies."""
_LABEL_KEYS = ("id2label", "label2id", "num_labels", "_num_labels", "problem_type")


def classifier_for(head: Head | None) -> ClassifierHead | None:
    """Return the family's classifier, if it can compute exactly this head."""
    if head and head.affine and all(head.outputs.values()):  # a target, and not a projection
        family = head.tuned.family
        return family.classifier if head.tuned.pooling == (family.pooling, False) else None
    return None


def merged_files(tuned: TunedModel, head: Head | None) -> Files:
    """Return config.json and the weights. Tensors that the graph does not use are the base's."""
    dtype, stored = tuned.saved.model.dtype, tuned.files.tensors
    config = tuned.config | {"torch_dtype": dtype, "dtype": dtype}
    arrays = _tensors(tuned)
    is_untied = bool(arrays.keys() - tuned.tensors.keys())
    if is_untied:
        config["tie_word_embeddings"] = False
    # A stored copy of a tied weight would be stale, and the base's classifier would pass for ours.
    dropped = {tuned.family.logits, *(_CLASSIFIERS if head else ())}
    for name, tensor in stored.items():
        if name not in arrays and name.partition(".")[0] not in dropped:
            array = tensor.read()
            arrays[name] = np.asarray(array, dtype) if array.dtype.kind == "f" else array
    if head and any(name.partition(".")[0] in _CLASSIFIERS for name in stored):
        config = _as_class(config, "Model")

    classifier, start = classifier_for(head), f"{tuned.prefix}."
    was_bare = not any(x.name.startswith(start) for x in stored.values())
    has_prefix = is_untied or classifier or not was_bare
    tensors = {}
    for name, array in arrays.items():
        key = stored[name].name if name in stored else name
        needs_prefix = has_prefix and (was_bare or name not in stored)
        tensors[tuned.prefixed(key) if needs_prefix else key] = array
    if head and head.affine and classifier:
        weight, bias = head.affine
        weight = np.pad(weight, [(0, 0), (0, (classifier.vectors - 1) * weight.shape[1])])
        tensors |= {f"{classifier.name}.weight": weight, f"{classifier.name}.bias": bias}
        config = _as_class(config, f"For{classifier.task}") | _labels(head, len(bias))
    return {CONFIG_FILE: config, WEIGHTS_FILE: tensors}


def _tensors(tuned: TunedModel) -> dict[str, Array]:
    """Return the node's tensors as the files lay them out. An adapter unties a tied weight."""
    weights, own, lora = tuned.saved.weights, tuned.tensors, tuned.saved.model.lora
    arrays = {name: weights[tensor.path] for name, tensor in own.items()}
    for name, (node, a, b) in tuned.adapters.items():
        assert lora
        if (weight := arrays.get(f"{name}.weight")) is None:
            weight = weights[_tied_weight(node)]
        arrays[f"{name}.weight"] = weight + lora.scale * (b @ a)
    return {name: _as_stored(own.get(name), array) for name, array in arrays.items()}


def _tied_weight(node: ModuleNode) -> str:
    """Return the path of the tensor that a `dense` node's `weight` names."""
    assert node.ends
    tensor, steps = node.reads[-1].tensor, toposort([node.ends.output], [node.ends.input])
    if not (tensor and any(isinstance(x.op, Contract) and tensor.value in x.inputs for x in steps)):
        message = f"the adapter of `{node.path}` cannot be merged, as its `weight` is computed"
        raise NncliError(message, help="add `--adapter`")
    return tensor.path


def _as_stored(tensor: TensorSpec | None, array: Array) -> Array:
    if tensor and tensor.role == "counter":
        return np.asarray(array.round(), np.int64)
    return array.T if tensor and tensor.pretrained and tensor.pretrained.transposed else array


def _as_class(config: dict[str, Any], ending: str) -> dict[str, Any]:
    """Return the config without its labels, and with this ending on the name of its class."""
    names = config.get("architectures") or ()
    renamed = [re.sub(r"(For[A-Z]\w+|(LMHead)?Model)$", "", name) + ending for name in names]
    kept = {key: x for key, x in config.items() if key not in _LABEL_KEYS}
    return kept | {"architectures": renamed or None}


def _labels(head: Head, count: int) -> dict[str, Any]:
    ((name, about),) = head.outputs.items()
    labels = about.get("labels") or about["columns"]
    labels = labels if len(labels) == count else [f"{name}_{n}" for n in range(count)]
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: n for n, label in enumerate(labels)},
        "problem_type": about.get("problem_type") if "labels" in about else "regression",
    }
