"""This module hashes a graph's structure, ignoring node names and the order of creation.

Fingerprints are printed and stored, so the hashed text must never change. That text has each
primitive's `name` and the `repr` of its options. So it includes the class and field names of the
options that are dataclasses: `Type`, `Slice`, `Windows` and `Geometry`.
"""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from nncli.ir.graph import Graph, Value, toposort
from nncli.ir.primitives.composite import expand_composite
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Alias


def fingerprint(outputs: Sequence[Value], arguments: Sequence[Value] = ()) -> str:
    """Return the SHA-256 of the graph from `arguments` to `outputs`, in hexadecimal."""
    digests = {value: f"argument {index}" for index, value in enumerate(arguments)}
    outputs = Graph(tuple(arguments), tuple(outputs)).rewritten(expand_composite).outputs
    digests = value_digests(outputs, digests)
    return _hash("".join(digests[value] for value in outputs))


def value_digests(outputs: Sequence[Value], given: Mapping[Value, str]) -> dict[Value, str]:
    """Return a hash for each value that `outputs` depend on, starting from the `given` ones."""
    digests = dict(given)
    for node in toposort(outputs, given):
        if isinstance(node.op, Alias):
            digests[node.outputs[0]] = digests[node.inputs[0]]
            continue
        text = _describe(node.op) + "".join(digests[value] for value in node.inputs)
        digests |= {value: _hash(f"{text} {index}") for index, value in enumerate(node.outputs)}
    return digests


def _describe(op: Any) -> str:
    if isinstance(op, Constant):
        return f"{op.type.shape} {op.type.dtype} {op.content.hex()}"
    options = [getattr(op, field.name) for field in dataclasses.fields(op) if field.repr]
    described = [fingerprint(x.outputs, x.inputs) if isinstance(x, Graph) else x for x in options]
    return f"{op.name} {described}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
