"""Refusing a model that cannot be trained in this machine's memory, before any is taken."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from nncli.diagnostics import NncliError
from nncli.model.model import Model
from nncli.parallel.machine import memory_shortage
from nncli.training.optimizers import Lbfgs, Optimizer
from nncli.unknown import Unknown


def check_footprint(model: Model, trainable: Collection[str], optimizer: Optimizer) -> None:
    """It counts only what is held in any case: tensors, gradients and the optimiser's state."""
    tensors = model.tensors.items()
    sizes = {path: x.size for path, x in tensors if not isinstance(x.size, Unknown)}
    beside = 1 + (2 if isinstance(optimizer, Lbfgs) else len(optimizer.slots()))
    entries = sum(size * (1 + beside * (path in trainable)) for path, size in sizes.items())
    if shortage := memory_shortage(entries * np.dtype(model.dtype).itemsize):
        part = max(model.root.nodes, key=lambda x: sum(sizes.get(t.path, 0) for t in x.tensors()))
        raise NncliError(
            f"the model is too large for memory: training its {sum(sizes.values()):,} weights "
            + shortage,
            part.span,
            help=f"make `{part.path}` smaller, as it has the most, or `freeze` some layers",
        )
