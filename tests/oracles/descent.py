"""This module is a plain PyTorch training loop in float64, for the scripts beside it."""

import numpy as np
import torch

from tests.oracles.stored import Case

torch.set_default_dtype(torch.float64)


def halves(random, *shape):
    """Numbers that a float16 holds exactly, which keeps the stored files small."""
    return random.normal(size=shape).astype(np.float16)


def scramble(net, random):
    """Default ones and zeros would hide a tensor that is misplaced."""
    for name, tensor in net.state_dict().items():
        if tensor.is_floating_point():
            values = halves(random, *tensor.shape) / 2
            tensor.copy_(torch.tensor(abs(values) + 1 if name.endswith("_var") else values))


def as_tensors(data):
    return {k: torch.tensor(x.astype(float) if x.dtype.kind == "f" else x) for k, x in data.items()}


def descend(recipe, net, data, loss, optimizer, *, after_backward=None, after_step=None):
    """`loss(rows)` gives the mean loss, or that and what to descend on."""

    def both(rows):
        found = loss(rows)
        return found if isinstance(found, tuple) else (found, found)

    def state():
        return {name: tensor.numpy().copy() for name, tensor in net.state_dict().items()}

    start = {k: x.astype(np.float16) if x.dtype.kind == "f" else x for k, x in state().items()}
    columns, options = as_tensors(data), recipe["train"]
    batches = torch.arange(len(data["x"])).split(options["batch"])
    losses = {"valid": []}
    for step in range(options["steps"]):
        rows = batches[step % len(batches)]

        def evaluate(rows=rows):
            net.train().zero_grad()
            objective = both({name: column[rows] for name, column in columns.items()})[1]
            objective.backward()
            if after_backward:
                after_backward()
            return objective

        optimizer.step(evaluate)
        net.eval()
        losses["valid"].append(both(columns)[0].item())
        if after_step:
            after_step(losses["valid"][-1])

    sources = {"train": "data.npz", "valid": "data.npz"}
    recipe = recipe | {
        "data": sources | recipe["data"],
        "train": options | {"shuffle": False, "evaluate_every": 1, "keep": "last"},
    }
    return Case(recipe, {"losses": losses}, data, start, state())
