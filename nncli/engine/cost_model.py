"""What `auto` means. It reads the graph and the run's length, never a stopwatch or the cache."""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nncli.diagnostics import missing_extra
from nncli.engine.passes.simplify import simplify
from nncli.engine.program import EngineName
from nncli.engine.threads import usable_threads
from nncli.ir.graph import Graph, Node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.views import View
from nncli.ir.subgraphs import Control

_PRODUCTS = (Contract, Conv, ConvTranspose, ConvFilterGrad)
_MULTIPLIES_A_THREAD = 8_000_000  # in smaller products, waking a thread costs more than it saves
_SECONDS_A_CALL = 1.5e-6
_SECONDS_AN_ENTRY = 4e-10
_SECONDS_A_MULTIPLY = 2.5e-11
_SECONDS_TO_COMPILE = 0.5  # between a start from the cache and a cold one


@dataclass(frozen=True)
class Work:
    """A graph and how it will be used."""

    graph: Graph
    rows: int
    runs: int

    def nodes(self) -> Iterator[tuple[Node, int]]:
        """Those that do work, each with how often it runs at most."""
        pending = [(simplify(self.graph), self.runs)]
        for graph, runs in pending:
            for node in graph.nodes:
                if isinstance(node.op, Control):
                    pending.append((node.op.body, runs * node.inputs[0].type.size))
                elif node.inputs and not isinstance(node.op, View):
                    yield node, runs


def choose_engine(asked: str, works: list[Work]) -> EngineName:
    """`fused` if it is likely to save more time than compiling takes."""
    available = importlib.util.find_spec("llvmlite") is not None
    match asked:
        case "fused" if not available:
            raise missing_extra("`engine: fused`", "fast")
        case "reference" | "numpy" | "fused":
            return asked
    saving = sum(
        runs * (_SECONDS_A_CALL + _SECONDS_AN_ENTRY * _entries(node, work.rows))
        for work in works
        for node, runs in work.nodes()
        if not isinstance(node.op, _PRODUCTS)
    )
    return "fused" if available and saving > _SECONDS_TO_COMPILE else "numpy"


def choose_threads(work: Work) -> int:
    """As many threads as the largest product keeps busy, up to the cores that we may use."""
    products = [node for node, _ in work.nodes() if isinstance(node.op, _PRODUCTS)]
    largest = max((_multiplies(node, work.rows) for node in products), default=0)
    return max(1, min(usable_threads(), largest // _MULTIPLIES_A_THREAD))


def time_estimator(work: Work) -> Callable[[int], float]:
    """Roughly the seconds that all its runs take on one core, given their rows."""
    nodes = [(node, runs, isinstance(node.op, _PRODUCTS)) for node, runs in work.nodes()]

    @functools.cache
    def seconds(rows: int) -> float:
        entries = sum(runs * _entries(node, rows) for node, runs, _ in nodes)
        multiplies = sum(runs * _multiplies(node, rows) for node, runs, counts in nodes if counts)
        return entries * _SECONDS_AN_ENTRY + multiplies * _SECONDS_A_MULTIPLY

    return seconds


def _entries(node: Node, rows: int) -> int:
    return max(math.prod(value.type.array_shape(rows)) for value in node.inputs + node.outputs)


def _multiplies(node: Node, rows: int) -> int:
    """Each axis stands in two of a plain product's three arrays."""
    arrays = node.inputs + node.outputs
    return math.isqrt(math.prod(math.prod(value.type.array_shape(rows)) for value in arrays))
