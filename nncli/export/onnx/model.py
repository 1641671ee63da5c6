"""This module exports a saved model as one graph from raw fields to outputs, with metadata.

Weights become constants, and the encoders' scaling becomes part of the graph.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nncli.data.encoders import (
    FeaturesEncoder,
    IndexEncoder,
    LanguageEncoder,
    MultiLabelEncoder,
    NumberEncoder,
    TokensEncoder,
)
from nncli.data.encoders.features import PARTS
from nncli.diagnostics import NncliError, Report, missing_extra
from nncli.engine.passes.simplify import simplify
from nncli.export.onnx import fields
from nncli.inference.saved_model import SavedModel
from nncli.ir import composites, ops
from nncli.ir.graph import Graph, Node, Value, copy_node, inputs_of, rewrite
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Multiply
from nncli.ir.subgraphs import Control, argument, prune
from nncli.ir.types import FLOAT, ORIGIN, Origin, Type, using
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import Feeds
from nncli.storage.atomic_files import open_output

Description = dict[str, Any]
METADATA_KEY = "nncli"
_METADATA_VERSION = 1


def write_onnx(
    saved: SavedModel, path: Path, report: Report, *, probabilities: bool
) -> Description:
    """Write the file, and return its metadata with its name, size and opset."""
    try:
        from nncli.export.onnx.graphs import BATCH, OPSET, onnx_model
    except ModuleNotFoundError:
        raise missing_extra("export to ONNX", "onnx") from None
    if path.exists() and (path.is_dir() or path.suffix.lower() != ".onnx"):
        raise NncliError(f"{path} exists, and is not an .onnx file", help="give another name")

    with using(FLOAT, saved.model.dtype):
        outputs, described = _outputs(saved, probabilities)
        file_inputs = _FileInputs(saved)
        graph = file_inputs.graph_of(list(outputs.values()))
    inputs = {name: value for name, value in file_inputs.raw.items() if value in graph.inputs}
    inputs = inputs or file_inputs.raw  # even an unused input gives the batch size
    if not inputs:
        raise NncliError("the outputs read no field, so nothing would give the batch its size")
    if file_inputs.row_numbers in graph.inputs:
        report.warn(
            "the outputs draw random numbers, which depend only on a row's position in its batch",
            help="multiply the noise by `training`, or make it a field to draw it yourself",
        )
    names = {name: _unique_name(name, [*inputs, *outputs.keys() - {name}]) for name in outputs}
    results = dict(zip(names.values(), graph.outputs, strict=True))
    model = onnx_model(inputs, results, file_inputs.row_numbers)

    def typed(value: Value) -> Description:
        return {"dtype": value.type.dtype, "shape": [BATCH, *value.shape]}

    metadata = {
        "version": _METADATA_VERSION,
        "inputs": {name: typed(x) | file_inputs.describe(name) for name, x in inputs.items()},
        "outputs": {names[name]: typed(x) | described[name] for name, x in outputs.items()},
    }
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata))
    with open_output(path) as file:
        size = file.write(model.SerializeToString())
    return {"file": str(path), "bytes": size, "opset": OPSET} | metadata


def _unique_name(name: str, taken: Sequence[str]) -> str:
    """Add `_output` to a name until it is unique. An autoencoder's output has its input's name."""
    return _unique_name(f"{name}_output", taken) if name in taken else name


def _outputs(saved: SavedModel, softmax: bool) -> tuple[dict[str, Value], dict[str, Description]]:
    """Return the file's outputs and their metadata. `softmax` gives probabilities for logits."""
    objective = saved.model.objective
    if not objective.outputs:
        advice = "name a node: `--set outputs.NAME=NODE`"
        raise NncliError("the recipe has no `outputs` to export", help=advice)
    values, described = {}, {}
    for name, value in objective.outputs.items():
        target, encoder = objective.targets.get(name), saved.encoders.get(name)
        value, described[name] = target.prediction if target else value, {"holds": "values"}
        with using(ORIGIN, Origin(f"outputs.{name}")):
            if target and isinstance(encoder, IndexEncoder | LanguageEncoder | MultiLabelEncoder):
                if softmax:
                    is_labels = isinstance(encoder, MultiLabelEncoder)
                    value = ops.sigmoid(value) if is_labels else composites.softmax(value)
                described[name] = {"holds": "probabilities" if softmax else "logits"}
                described[name] |= fields.description(encoder)
            elif target and isinstance(encoder, NumberEncoder):
                value = fields.inverse_transform(encoder, value)
                described[name] |= fields.description(encoder)
            values[name] = ops.for_each_row(value)
    return values, described


class _FileInputs:
    """`_FileInputs` replaces the model's inputs by constants and by `raw`, the file's inputs."""

    def __init__(self, saved: SavedModel) -> None:
        self.saved = saved
        self.raw: dict[str, Value] = {}
        self.row_numbers = argument(Type((), "int64", batched=True))

    def graph_of(self, outputs: Sequence[Value]) -> Graph:
        """Return the simplified graph of `outputs`, which reads only `raw` and `row_numbers`."""
        feeds = Feeds(self.saved.runtime(outputs, 1), 1)
        given = {}
        for value in inputs_of(outputs):
            kind, name = Feed.of(value)
            with using(ORIGIN, Origin(name)):
                if kind is FeedKind.FIELD:
                    given[value] = self._field(name, value.type)
                elif value.type.batched:
                    given[value] = self.row_numbers
                else:
                    given[value] = Constant(value.type, feeds[value].tobytes())()
        outputs = rewrite(prune(Graph.of(outputs)).outputs, given)
        graph = simplify(Graph.of(outputs).rewritten(_without_zero_terms))
        return Graph.of(graph.outputs)

    def describe(self, name: str) -> Description:
        """Return the metadata of an input."""
        field_name, _, suffix = name.partition(".")
        if suffix:
            return {
                "holds": {"length": "lengths", "known": "flags", "starts": "flags"}.get(
                    suffix, "indices"
                ),
                "of": field_name,
            }
        options = self.saved.data.fields[name]
        window = {"window": options.window, "offset": options.offset, "pad": options.pad}
        encoder = self.saved.encoders[name]
        described = {"holds": fields.HOLDS[encoder.type_name]} | fields.description(encoder)
        return described | (window if options.reads_series else {})

    def _input(self, name: str, type: Type) -> Value:
        return self.raw.setdefault(name, argument(type))

    def _field(self, name: str, type: Type) -> Value:
        """Compute a field, `FIELD.known` or `FIELD.length` from the file's inputs."""
        variant, dot, suffix = name.partition(".")
        encoder, is_padded = self.saved.encoders[variant], self.saved.data.fields[variant].pad
        field_name = self.saved.data.original(variant)  # all members read the same raw input
        name = field_name + dot + suffix
        if suffix in ("known", "length") and isinstance(encoder, TokensEncoder) and not is_padded:
            shape = self.saved.model_spec.specs[field_name].shape or ()
            is_real = self._input(field_name, Type(shape, "int64", batched=True)) > 0
            return is_real if suffix == "known" else ops.reduce_sum(is_real, -1)
        if suffix and suffix not in PARTS:
            return self._input(name, type)
        whole = Type(type.shape, self.saved.model.dtype, True) if suffix else type
        raw = self._input(field_name, fields.raw_type(encoder, whole))
        if suffix and isinstance(encoder, FeaturesEncoder):
            value = fields.part(encoder, suffix, raw, type.dtype)
        else:
            masked = self.saved.model_spec.specs[name].masked
            value = fields.transform(encoder, raw, type.dtype, masked)
        if (lists := getattr(encoder, "lists", None)) and lists.follows_words:
            return ops.mask(self._input(f"{name}.known", Type(type.shape, "bool", True)), value)
        if not (is_padded or lists):
            return value
        length = self._input(f"{field_name}.length", Type((), "int64", batched=True))
        steps = ops.reshape(ops.arange(type.shape[0]), (-1, *(1,) * (len(type.shape) - 1)))
        return ops.mask(steps < length, value)


def _without_zero_terms(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Replace a product with 0 by 0, so that the noise of `training * noise` is not exported."""
    if isinstance(node.op, Control):
        body = node.op.body.rewritten(_without_zero_terms)
        return Node(replace(node.op, body=body), inputs).outputs
    if isinstance(node.op, Multiply) and any(map(_is_zero, inputs)):
        return [ops.full(node.outputs[0].type, 0)]
    return copy_node(node, inputs)


def _is_zero(x: Value) -> bool:
    while x.op.name in ("broadcast", "cast", "reshape"):
        (x,) = x.node.inputs
    return isinstance(x.op, Constant) and not np.any(x.op.array)
