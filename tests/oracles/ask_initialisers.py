"""This script stores quantiles of PyTorch's initial tensors, by default and by `torch.nn.init`."""

import numpy as np
import torch
from torch import nn

from tests.oracles.stored import Case, write_cases

SHARES = [0.02, 0.25, 0.5, 0.75, 0.98]
DRAWS = 200


def case(node, shape, make, init=None):
    def draw():
        layer = make()
        if init:
            init(layer.weight)
        return layer.state_dict()

    draws = [draw() for _ in range(DRAWS)]
    quantiles = {
        f"layer.{name}": np.quantile([each[name].numpy() for each in draws], SHARES).tolist()
        for name in draws[0]
    }
    recipe = {
        "data": {"train": "data.npz", "fields": {"x": {"type": "category", "classes": 30}}},
        "model": {"h": f"zeros({shape})", "layer": node},
    }
    return Case(recipe, {"shares": SHARES, "quantiles": quantiles}, {"x": np.arange(2)})


def cases():
    window = {"filters": 1000, "kernel": [2, 3], "groups": 2}
    found = {
        "dense": case({"type": "dense", "units": 1000}, [7], lambda: nn.Linear(7, 1000)),
        "conv": case(
            {"type": "conv", **window}, [3, 3, 4], lambda: nn.Conv2d(4, 1000, (2, 3), groups=2)
        ),
        "conv_transpose": case(
            {"type": "conv_transpose", **window},
            [3, 3, 4],
            lambda: nn.ConvTranspose2d(4, 1000, (2, 3), groups=2),
        ),
        "embedding": case(
            {"type": "embedding", "units": 200, "from": "x"}, [1], lambda: nn.Embedding(30, 200)
        ),
        "attention": case({"type": "attention"}, [2, 48], lambda: nn.MultiheadAttention(48, 1)),
        "attention-cross": case(
            {"type": "attention", "from": ["h", "h[:, :24]"]},
            [2, 48],
            lambda: nn.MultiheadAttention(48, 1, kdim=24, vdim=24),
        ),
        "batch_norm": case({"type": "batch_norm"}, [4], lambda: nn.BatchNorm1d(4)),
        "layer_norm": case({"type": "layer_norm"}, [4], lambda: nn.LayerNorm(4)),
        "rms_norm": case({"type": "rms_norm"}, [4], lambda: nn.RMSNorm(4)),
        "group_norm": case({"type": "group_norm", "groups": 2}, [4], lambda: nn.GroupNorm(2, 4)),
    }
    for name, options in {
        "normal": {"mean": 1, "std": 0.02},
        "xavier_uniform": {"gain": 2},
        "xavier_normal": {},
        "kaiming_uniform": {},
        "kaiming_normal": {"mode": "fan_out"},
        "orthogonal": {"gain": 3},
    }.items():
        node = {"type": "conv", "filters": 150, "kernel": 3, "bias": False}
        found[name] = case(
            node | {"init": {"type": name, **options}},
            [3, 3, 4],
            lambda: nn.Conv2d(4, 150, 3, bias=False),
            lambda weight, name=name, options=options: vars(nn.init)[f"{name}_"](weight, **options),
        )
    return found


if __name__ == "__main__":
    torch.manual_seed(0)
    write_cases("initialisers", cases())
