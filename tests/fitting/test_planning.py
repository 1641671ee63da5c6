"""These tests check how many passes fitting takes, and what they read."""

import pickle
import tracemalloc

import numpy as np
import pytest

from nncli.data.rows import Rows
from nncli.parallel.process_group import ProcessGroup
from nncli.training.events import Fitting

HEAD = "dtype: float64\ndata: {train: data.npz, fields: {x: {type: number}}}\n"
X = np.random.default_rng(0).normal(size=(200, 6)) * [6, 5, 4, 3, 2, 1]
CHAIN = """
model:
  encoder: {type: dense, units: 12, activation: tanh}
  a: {type: pca, variance: 0.95}
  wide: {type: expand}
  b: {type: sfa, units: 3}
  c: {type: standardize}
parallel: {backend: none}
"""


def test_layers_that_do_not_wait_for_each_other_share_a_pass(project):
    project.data(x=X)
    model = """model:
      a: {type: pca, units: 2}
      b: {type: standardize, from: x}
      c: {type: sfa, from: "concat(a, b)", units: 2}
      d: {type: pca, from: square(x), units: 1}
      e: {use: a, from: 2 * x}
    """
    events = project.train(HEAD + model).events
    ended = [x[:3] for x in events if isinstance(x, Fitting) and x.done == x.rows == 200]
    assert ended == [(1, 2, ["a", "b", "d"]), (2, 2, ["c"])]


def test_a_solved_prefix_is_computed_once_if_it_fits(project, monkeypatch):
    project.data(x=X)
    monkeypatch.setattr("nncli.training.fitting.activation_cache._MAX_IN_MEMORY", 10_000)
    read, gather = [], Rows.gather
    monkeypatch.setattr(Rows, "gather", lambda *given: (read.extend(given[2]), gather(*given)))
    kept = project.train(HEAD + CHAIN).tensors
    once = len(read)
    read.clear()
    monkeypatch.setattr("nncli.training.fitting.activation_cache.MAX_BYTES", 0)
    again = project.train(HEAD + CHAIN).tensors
    assert round((len(read) - once) / 200) == 2  # of the three passes
    for name, tensor in again.items():
        np.testing.assert_allclose(kept[name], tensor, atol=1e-9)


@pytest.mark.extended
def test_memory_does_not_follow_the_size_of_a_mapped_source(project):
    frames = np.lib.format.open_memmap("x.npy", "w+", np.float64, (80_000, 256))
    frames[:, :8] = np.random.default_rng(0).normal(size=(80_000, 8))
    frames.flush()
    recipe = """
        dtype: float64
        data: {train: {x: x.npy}, fields: {x: {type: number, shape: [16, 16]}}}
        model: {slow: {type: sfa, units: 2}}
        parallel: {backend: none, threads: 1}
    """
    tracemalloc.start()
    try:
        tensors = project.train(recipe).tensors
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < frames.nbytes / 4
    assert tensors["slow.mean"][:8] == pytest.approx(frames[:, :8].mean(axis=0) / 16)


def test_only_the_statistics_of_the_layers_being_fitted_travel(project, monkeypatch):
    sent, collect = [], ProcessGroup.gather_object

    def weighing(group, value):
        sent.append(len(pickle.dumps(value)))
        return collect(group, value)

    monkeypatch.setattr(ProcessGroup, "gather_object", weighing)
    project.data(x=np.random.default_rng(0).normal(size=(2000, 50)))
    project.train(HEAD + "model: {wide: {type: pca, units: 2}, narrow: {type: pca}}")
    first, second = sent
    assert second < 8 * 50 * 50 / 10 and 8 * 50 * 50 < first < 2 * 8 * 50 * 50
