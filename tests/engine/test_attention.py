"""These tests hold attention's kernels against its plain definition."""

import numpy as np
import pytest

from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.ir import composites, ops
from nncli.ir.attention import plain_attention
from nncli.ir.autodiff import gradients
from nncli.ir.fingerprint import fingerprint
from nncli.ir.graph import Graph, Input
from nncli.ir.types import Type
from nncli.ir.vmap import Vmap
from tests.engine.test_kernels import assert_agrees
from tests.ir.cases import run


def causal(q, k, v):
    return composites.attention(q, k, v, causal=True)


def inputs(*shapes):
    return [Input("x", Type(shape, "float32", True))() for shape in shapes]


def test_blocks_with_remainders_and_every_bound(rng):
    def bounded(q, k, v, lengths, offset):
        return composites.attention(q, k, v, causal=True, lengths=lengths, offset=offset - 9)

    types = [Type(shape, "float32", True) for shape in ((83, 4, 20), (131, 2, 20), (131, 2, 37))]
    bounds = Type((), "int64", True, classes=140), Type((), "int64", True, classes=70)
    assert "attend_backward(" in assert_agrees(rng, bounded, *types, *bounds, capacity=6).code


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "width"), [("float32", 64), ("float64", 33), ("float32", 600)])
def test_shared_queries_on_all_keys(rng, dtype, width):
    queries, keys = Type((70, 2, width), dtype), Type((100, 2, width), dtype, True)
    assert_agrees(rng, composites.attention, queries, keys, keys, capacity=3)


def test_threads_change_no_bit_and_nan_propagates():
    given = inputs(*[(100, 3, 32)] * 3)
    y = causal(*given)
    outputs = [y, *gradients(y * y, given)]
    arrays = list(np.random.default_rng(0).normal(size=(3, 3, 100, 3, 32)).astype("float32"))
    arrays[1][2, 90, 1, 5] = np.nan
    results = []
    for threads in (1, 3):
        with thread_limit(threads):
            results.append(run("fused", given, outputs, arrays))
    np.testing.assert_array_equal(*results)
    spoilt = np.zeros((3, 100, 3, 32), bool)
    spoilt[2, 90:, 1] = True
    np.testing.assert_array_equal(np.isnan(results[0][0]), spoilt)


def test_memory_is_linear_in_the_length():
    def arena(length):
        given = inputs(*[(length, 2, 16)] * 3)
        y = causal(*given)
        return Engine("fused").compile(Graph.of(gradients(y * y, given)), 1).arena_bytes

    assert arena(4096) <= 4 * arena(1024)


def test_the_fingerprint_is_that_of_the_definition():
    given = inputs(*[(5, 2, 3)] * 3)
    assert fingerprint([causal(*given)]) == fingerprint([plain_attention(*given, causal=True)])


def test_mapped_attention_is_that_of_each_slice():
    stack, one, keys = inputs((2, 5, 2, 3), (5, 2, 3), (5, 1, 3))
    mapped = Vmap(2, {one: stack}, lambda _: True, False)[causal(one, keys, keys)]
    each = ops.stack([causal(ops.subscript(stack, [i]), keys, keys) for i in range(2)])
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(3, *x.shape)).astype("float32") for x in (stack, keys)]
    np.testing.assert_allclose(*run("reference", [stack, keys], [mapped, each], arrays), atol=1e-6)
