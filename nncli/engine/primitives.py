"""The operation at which a program pauses, so that its caller can add up the shards."""

from dataclasses import dataclass

import numpy as np

from nncli.engine.layout import Extent
from nncli.ir.graph import Graph, Primitive
from nncli.ir.primitives.call import Call
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import Array, Type

Domain = tuple[Extent, ...]


@dataclass(frozen=True)
class Exchange(Primitive, name="exchange"):
    """The program yields a copy of the operand, and goes on with what the caller leaves in it."""

    def infer(self, x: Type) -> Type:
        return x

    def compute(self, out: Array, x: Array) -> None:
        np.copyto(out, x)


def exchanged_sizes(graph: Graph) -> list[int]:
    return [node.outputs[0].type.size for node in graph.nodes if isinstance(node.op, Exchange)]


@dataclass(frozen=True)
class SparseContract(Contract, name="sparsecontract"):
    sparse: tuple[bool, ...] = ()
    """For each factor, whether many of its entries are likely to be 0."""


@dataclass(frozen=True)
class FusedCall(Call, name="fusedcall"):
    domain: Domain
