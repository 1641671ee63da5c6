"""This module defines the primitives that only engines use. They appear after differentiation."""

import numpy as np

from nncli.engine.layout import Extent
from nncli.ir.graph import Graph, Primitive
from nncli.ir.primitives.call import Call
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import Array, Type

Domain = tuple[Extent, ...]
"""The axes that a fused kernel loops over, without those of length 1."""


class Exchange(Primitive, name="exchange"):
    """An `Exchange` pauses the program, so that its caller can sum a value over the shards.

    The program yields a copy of the operand, and continues with what the caller leaves in it.
    """

    def infer(self, x: Type) -> Type:
        return x

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, x)


def exchanged_sizes(graph: Graph) -> list[int]:
    """Return the size of each array that the graph pauses on, in order."""
    return [node.outputs[0].type.size for node in graph.nodes if isinstance(node.op, Exchange)]


class SparseContract(Contract, name="sparsecontract"):
    """A `SparseContract` is a `Contract` with an operand that is likely to have many zeros."""

    sparse: tuple[bool, ...] = ()
    """For each operand, whether many of its elements are likely to be 0."""


class FusedCall(Call, name="fusedcall"):
    """A `FusedCall` is a group of nodes that runs as one kernel."""

    domain: Domain
