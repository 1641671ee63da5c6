"""This module traces an optimizer's update of all tensors, from the graphs of `optimizers.py`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nncli.engine.xla.lowering import Lowered, lower
from nncli.ir import ops
from nncli.ir.graph import Graph, Input, substitutions
from nncli.ir.types import Shape, Type
from nncli.training.optimizers import Lbfgs, Optimizer, update_graph
from nncli.training.stage import Stage
from nncli.training.steps.graph import StepGraph
from nncli.training.steps.xla.gradients import BatchResults, LookedUp
from nncli.training.updates import Scales

Slots = dict[str, dict[str, jax.Array]]
"""The optimizer's state: for each of its slots, the arrays by their tensors' paths."""


class _ParameterGroup(NamedTuple):
    """The tensors of a `_ParameterGroup` share their rates."""

    scales: Scales
    is_matrix: bool
    is_lazy: bool


class TracedOptimizer:
    """A `TracedOptimizer` clips a batch's gradients and applies them. The host gives its rates.

    For L-BFGS it changes nothing, as the host searches.
    """

    def __init__(self, stage: Stage, graph: StepGraph) -> None:
        self._update, self._clip = update, _ = graph.update, stage.options.clip
        self._dtype, is_lazy = update.model.dtype, update.optimizer.is_lazy
        self._group_of = {
            x: _ParameterGroup(
                stage.trainable[x], x in update.matrices, is_lazy and x in graph.sparse
            )
            for x in graph.gradients
            if not isinstance(update.optimizer, Lbfgs)
        }
        self._groups = {x: stage.lr_ratio(self._formula(x)) for x in self._group_of.values()}
        self._lowered = functools.cache(functools.partial(_lowered, update.optimizer, self._dtype))

    def _formula(self, group: _ParameterGroup) -> Optimizer:
        return self._update.optimizer if group.is_matrix else self._update.optimizer.elementwise

    def slots(self) -> dict[str, dict[str, float]]:
        """Return the initial value in each of the `Slots`. Muon's matrices leave some out."""
        names = self._update.optimizer.elementwise.slots() if self._groups else ()
        own = {path: self._formula(group).slots() for path, group in self._group_of.items()}
        return {name: {path: x[name] for path, x in own.items() if name in x} for name in names}

    def rates(self, lr: float, step: int) -> list[float]:
        """Return all groups' scalars for the stage's step number `step`."""
        found: list[float] = []
        for group, ratio in self._groups.items():
            formula, scales = self._formula(group), group.scales
            rates = formula.table_rates if group.is_lazy else formula.rates
            decay, turn = scales.decay * formula.weight_decay, step // self._update.every + 1
            found += rates(lr * scales.lr * ratio, decay, turn).values()
        return found

    def __call__(
        self,
        weights: Mapping[str, jax.Array],
        slots: Slots,
        results: BatchResults,
        factor: jax.Array,
        rates: jax.Array,
        applies: jax.Array,
    ) -> tuple[dict[str, jax.Array], Slots]:
        """Return the new weights and slots, or unless `applies` the old ones.

        `factor` multiplies the gradients before they are clipped.
        """
        gradients, touched = dict(results.dense), {}
        for path, looked_up in results.sparse.items():
            keys = weights[path].shape[1]
            if self._group_of[path].is_lazy:
                touched[path], looked_up = _distinct(looked_up, keys)
                keys = len(touched[path])
            zeros = jnp.zeros((keys, *looked_up.rows.shape[1:]), self._dtype)
            gradients[path] = zeros.at[looked_up.indices].add(looked_up.rows, mode="drop")[None]
        if self._clip:
            # The gradients that most need clipping overflow a float32 when they are squared.
            squares = sum(
                group.scales.gradient**2 * jnp.square(gradients[path].astype("float64")).sum()
                for path, group in self._group_of.items()
            )
            factor *= jnp.fmin(1, self._clip / (abs(factor) * jnp.sqrt(squares) + 1e-6))

        given, scalars = iter(rates.astype(self._dtype)[:, None]), {}
        for group in self._groups:
            scaled = (factor * group.scales.gradient).astype(self._dtype)[None]
            scalars[group] = [scaled, *(next(given) for _ in self._formula(group).rates(0, 0, 1))]
            scalars[group].append(applies[None])
        new_weights = dict(weights)
        new_slots: Slots = {slot: {} for slot in slots}
        for path, group in self._group_of.items():
            names = self._formula(group).slots()
            old = [weights[path], *(slots[slot][path] for slot in names)]
            rows = [x[:, touched[path]] for x in old] if group.is_lazy else old
            new = self._updated(group, [*rows, gradients[path]], scalars[group])
            if group.is_lazy:
                at = touched[path]
                new = [x.at[:, at].set(y, mode="drop") for x, y in zip(old, new, strict=True)]
            new_weights[path] = new[0]
            for slot, array in zip(names, new[1:], strict=True):
                new_slots[slot][path] = array
        return new_weights, new_slots

    def _updated(
        self, group: _ParameterGroup, arrays: Sequence[jax.Array], scalars: Sequence[jax.Array]
    ) -> list[jax.Array]:
        """Map one tensor's (weight, *slots, gradient) to its new (weight, *slots)."""
        shape = arrays[0].shape
        own = [x.reshape(1, shape[1], -1) for x in arrays] if group.is_matrix else arrays
        results, _ = self._lowered(group.is_matrix, own[0].shape[1:])([*own, *scalars], 1)
        return [x.reshape(shape) for x in results]


def _lowered(optimizer: Optimizer, dtype: str, is_matrix: bool, shape: Shape) -> Lowered:
    """Lower the update of a whole tensor, which changes nothing unless a last input is true.

    Muon magnifies rounding, so its products never use bfloat16.
    """
    graph = update_graph(optimizer if is_matrix else optimizer.elementwise, dtype, matrix=shape)
    applies = Input("applies", Type((), "bool"))()
    (old_weight, *old), (weight, *state) = graph.inputs[: len(graph.outputs)], graph.outputs
    # The weight reads the state that is kept. Otherwise XLA computes it twice, from copies.
    kept = {new: ops.where(applies, new, x) for new, x in zip(state, old, strict=True)}
    weight = ops.where(applies, substitutions([weight], kept).get(weight, weight), old_weight)
    return lower(Graph((*graph.inputs, applies), (weight, *kept.values())), 1)


def _distinct(looked_up: LookedUp, keys: int) -> tuple[jax.Array, LookedUp]:
    """Return the table's rows that are looked up, padded with `keys`, and a gradient for those."""
    indices, size = looked_up.indices, len(looked_up.indices)
    distinct, places = jnp.unique(indices, return_inverse=True, size=size, fill_value=keys)
    return distinct, looked_up._replace(indices=jnp.where(indices < keys, places, size))
