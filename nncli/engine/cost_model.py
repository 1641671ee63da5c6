"""This module estimates a graph's cost, to choose the engine and threads for `auto`.

It reads only the graph and the number of runs, never a clock or the kernel cache, so the same
command always makes the same choice.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nncli.engine.llvm.host import jit_error
from nncli.engine.passes.simplify import simplify
from nncli.engine.program import EngineName
from nncli.engine.threads import usable_threads
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.composite import expand_composite
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.indexing import Gather
from nncli.ir.primitives.views import View
from nncli.ir.subgraphs import Control

PRODUCTS = (Contract, Conv, ConvTranspose, ConvFilterGrad)
_MULTIPLIES_PER_THREAD = 8_000_000  # in smaller products, waking a thread costs more than it saves
_MULTIPLIES_PER_READ = 32  # these take as long as one weight takes to come from memory
_SECONDS_PER_CALL = 1.5e-6
_SECONDS_PER_ELEMENT = 4e-10
_SECONDS_PER_MULTIPLY = 2.5e-11
_SECONDS_TO_COMPILE = 0.5  # between a start from the cache and a cold one


@dataclass(frozen=True)
class Work:
    """A `Work` is a graph that will be run `runs` times on `rows` rows."""

    graph: Graph
    rows: int
    runs: int
    share: float = 1
    """The share of a row's positions that is computed, if its padding is not."""

    def nodes(self) -> Iterator[tuple[Node, int]]:
        """Yield each node that computes something, with the most times that it may run."""
        pending = [(_simplified(self.graph), self.runs)]
        for graph, runs in pending:
            for node in graph.nodes:
                if isinstance(node.op, Control):
                    pending.append((node.op.body, runs * node.inputs[0].type.size))
                elif node.inputs and not isinstance(node.op, View):
                    yield node, runs


@functools.lru_cache(8)
def _simplified(graph: Graph) -> Graph:
    return simplify(graph.rewritten(expand_composite))


def choose_engine(asked: str, works: list[Work]) -> EngineName:
    """Return the engine `asked` for. `auto` gives `fused` if that is likely to repay compiling."""
    match asked:
        case "fused" if error := jit_error():
            raise error
        case "reference" | "numpy" | "fused":
            return asked
    saving = sum(
        runs * (_SECONDS_PER_CALL + _SECONDS_PER_ELEMENT * _elements(node, work.rows * work.share))
        for work in works
        for node, runs in work.nodes()
        if not isinstance(node.op, PRODUCTS)
    )
    return "fused" if saving > _SECONDS_TO_COMPILE and not jit_error() else "numpy"


def choose_threads(work: Work) -> int:
    """Return as many threads as the largest product keeps busy, up to the usable cores."""
    products = [node for node, _ in work.nodes() if isinstance(node.op, PRODUCTS)]
    multiplies = [product_multiplies(node, work.rows * work.share) for node in products]
    # With few rows, reading the weights takes longer than multiplying.
    reads = [size * _MULTIPLIES_PER_READ for size in multiplied_weights(work)]
    return max(1, min(usable_threads(), max([0, *multiplies, *reads]) // _MULTIPLIES_PER_THREAD))


def multiplied_weights(work: Work) -> list[int]:
    """Return the size of each operand of a product that all rows share."""
    operands = {x for node, _ in work.nodes() if isinstance(node.op, PRODUCTS) for x in node.inputs}
    return [x.type.size for x in operands if not x.type.batched]


def time_estimator(work: Work) -> Callable[[int], float]:
    """Return a function from a number of rows to the rough seconds of all runs on one core."""
    nodes = [(node, runs, isinstance(node.op, PRODUCTS)) for node, runs in work.nodes()]

    @functools.cache
    def seconds(rows: int) -> float:
        real = rows * work.share
        elements = sum(runs * _elements(node, real) for node, runs, _ in nodes)
        products = [(node, runs) for node, runs, is_product in nodes if is_product]
        multiplies = sum(runs * product_multiplies(node, real) for node, runs in products)
        return elements * _SECONDS_PER_ELEMENT + multiplies * _SECONDS_PER_MULTIPLY

    return seconds


def _size(value: Value, rows: float) -> float:
    return value.type.size * (rows if value.type.batched else 1)


def _elements(node: Node, rows: float) -> float:
    """Return the size of the node's largest array. A lookup reads only what it returns."""
    arrays = node.outputs if isinstance(node.op, Gather) else node.inputs + node.outputs
    return max(_size(value, rows) for value in arrays)


def product_multiplies(node: Node, rows: float) -> int:
    """Estimate a product's multiplications, given that each axis is in two of its three arrays."""
    arrays = node.inputs + node.outputs
    return round(math.sqrt(math.prod(_size(value, rows) for value in arrays)))
