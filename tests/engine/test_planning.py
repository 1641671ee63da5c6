"""These tests cover what the compiler promises besides values: memory, source, phases, `auto`."""

import tracemalloc

import numpy as np

from nncli.engine import cost_model
from nncli.engine.cost_model import Work, choose_engine, choose_threads
from nncli.engine.passes.phases import split_phases
from nncli.engine.program import Engine
from nncli.ir import ops
from nncli.ir.graph import Graph, Input
from nncli.ir.types import ORIGIN, Origin, Type, using
from nncli.runtime.worker_count import Workload


def tower(depth, width=256):
    x = Input("x", Type((width,), "float32", batched=True))()
    weight = Input("weight", Type((width, width), "float32"))()
    y = x
    for _ in range(depth):
        y = ops.tanh(ops.linear(y, weight))
    return Graph((x, weight), (y,))


def test_a_chain_of_layers_needs_two_buffers_however_long_it_is():
    assert Engine("numpy").compile(tower(30), 64).arena_bytes == 2 * 64 * 256 * 4


def test_a_run_allocates_no_arrays():
    graph = tower(3)
    arrays = [value.type.zeros(64) for value in graph.inputs + graph.outputs]
    run = Engine("numpy").compile(graph, 64).bind(arrays[:2], arrays[2:], 64)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < arrays[0].nbytes / 4


def test_a_path_cannot_break_out_of_its_comment():
    x = Input("x", Type((), "float64"))()
    with using(ORIGIN, Origin("a\n        raise SystemExit")):
        program = Engine("numpy").compile(Graph.of([x + 1]), 1)
    out = np.zeros(1)
    program.bind([np.ones(1)], [out], 1)()
    assert out == 2


def test_a_total_that_needs_another_comes_in_a_later_phase():
    x = Input("x", Type((), "float32", batched=True))()
    phases, _ = split_phases([ops.sum_rows(x - ops.sum_rows(x)) + ops.sum_rows(x * x)])
    assert [len(phase.totals) for phase in phases] == [2, 1]


def test_a_short_run_does_not_wait_for_the_compiler():
    assert choose_engine("auto", [Work(tower(2), rows=32, runs=100)]) == "numpy"
    assert choose_engine("auto", [Work(tower(2), rows=32, runs=10**6)]) == "fused"


def test_small_products_get_one_thread():
    assert choose_threads(Work(tower(2, width=32), rows=32, runs=1)) == 1


def test_one_row_gets_threads_if_it_reads_large_weights(monkeypatch):
    monkeypatch.setattr(cost_model, "usable_threads", lambda: 2)
    assert choose_threads(Work(tower(2, width=1024), rows=1, runs=1)) == 2


def test_threads_beat_workers_only_with_large_weights(monkeypatch):
    monkeypatch.setattr(cost_model, "usable_threads", lambda: 2)
    for width, threads_win in ((512, False), (2048, True)):
        steps = Workload(Work(tower(3, width), rows=256, runs=1000), gradient_size=width**2)
        assert (steps.seconds(1, 1, threads=2) < steps.seconds(2, 2)) == threads_win
