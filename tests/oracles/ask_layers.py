"""This script trains each layer for three steps in PyTorch. A gain tests its input's gradient."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests.oracles.descent import as_tensors, descend, halves, scramble
from tests.oracles.stored import write_cases

ROWS = 8
LENGTHS = np.array([4, 1, 2, 3, 4, 2, 1, 3])


def plain(layer, h, rows):
    return layer(h)


def channels_first(layer, h, rows):
    y = layer(h.movedim(-1, 1))
    return y.movedim(1, -1)


def case(node, layer, shape, call=channels_first, *, ties=False, data=(), after=()):
    random = np.random.default_rng(0)
    net = nn.ModuleDict({"layer": layer})
    net.gain = nn.Parameter(torch.ones(shape))
    scramble(layer if ties else net, random)
    x = halves(random, ROWS, *shape)
    data = {"x": x.round() if ties else x, **dict(data)}

    def forward(rows):
        return call(layer, rows["x"] * net.gain, rows)

    net.eval()
    result = forward(as_tensors(data))
    # Each entry gets its own slope, without a stored target.
    places = torch.arange(result[0].numel()).reshape(result.shape[1:])
    nodes = {
        "gain": {"type": "param", "shape": shape},
        "h": "x * gain",
        "layer": node,
        **dict(after),
    }
    recipe = {
        "data": {"fields": {k: {"type": "category" if k == "i" else "number"} for k in data}},
        "model": nodes,
        "loss": f"sin({[*nodes][-1]} + reshape(arange({places.numel()}), {[*places.shape]}))",
        "train": {"steps": 3, "batch": 3, "optimizer": {"type": "sgd", "lr": 1}},
    }
    optimizer = torch.optim.SGD(net.parameters(), 1)
    return descend(recipe, net, data, lambda rows: (forward(rows) + places).sin().mean(), optimizer)


def conv(shape, filters, kernel, *, transposed=False, **options):
    kinds = (nn.ConvTranspose1d, nn.ConvTranspose2d) if transposed else (nn.Conv1d, nn.Conv2d)
    node = {"type": "conv" + "_transpose" * transposed, "filters": filters, "kernel": kernel}
    layer = kinds[len(shape) - 2](shape[-1], filters, kernel, **options)
    return case(node | options, layer, shape)


def pool(kind, shape, size, *, ties=False, **options):
    layer = getattr(nn, f"{kind.title()}Pool{len(shape) - 1}d")(size, **options)
    return case({"type": f"{kind}_pool", "size": size, **options}, layer, shape, ties=ties)


def attention(*, causal=False, lengths=False, memory=None):
    width = memory or 4
    layer = nn.MultiheadAttention(4, 2, batch_first=True, kdim=width, vdim=width)
    keys = 4 if memory else 5

    def call(layer, h, rows):
        source = h[:, 1:, :width] * 2 if memory else h
        return layer(
            h,
            source,
            source,
            key_padding_mask=torch.arange(keys) >= rows["n"][:, None] if lengths else None,
            attn_mask=torch.ones(5, keys, dtype=bool).triu(1) if causal else None,
        )[0]

    node = {"type": "attention", "heads": 2, "causal": causal, "lengths": "n" if lengths else None}
    node["from"] = ["h", f"h[1:, :{width}] * 2"] if memory else "h"
    return case(node, layer, [5, 4], call, data={"n": LENGTHS})


def shared_batch_norm(layer, h, rows):
    return layer(layer(h).tanh() * 2 + 1)


def cases():
    indices = np.random.default_rng(1).integers(5, size=(ROWS, 3))
    return {
        "dense": case({"type": "dense", "units": 2}, nn.Linear(3, 2), [3], plain),
        "dense-sequence": case(
            {"type": "dense", "units": 2, "bias": False, "activation": "gelu"},
            nn.Linear(3, 2, bias=False),
            [4, 3],
            lambda layer, h, rows: functional.gelu(layer(h)),
        ),
        "embedding": case(
            {"type": "embedding", "units": 2, "from": "i"},
            nn.Embedding(5, 2),
            [3, 2],
            lambda layer, h, rows: layer(rows["i"]) * h,
            data={"i": indices},
            after={"product": "layer * h"},
        ),
        "conv1d": conv([9, 4], 2, 3, stride=2, padding=2, dilation=2, groups=2),
        "conv1d-same-even": conv([6, 2], 3, 4, padding="same"),
        "conv2d": conv([4, 5, 2], 3, 3, padding=1),
        "conv2d-uneven": conv([7, 6, 2], 3, [3, 2], stride=[3, 2], padding=[0, 2], dilation=[1, 3]),
        "conv2d-same-even": conv([4, 5, 2], 2, [2, 4], padding="same", dilation=[3, 1]),
        "conv2d-groups": conv([5, 4, 4], 6, 2, stride=2, groups=2, bias=False),
        "conv2d-depthwise": conv([3, 5, 3], 6, 3, padding=1, groups=3),
        "conv2d-pointwise": conv([5, 4, 3], 2, 1, stride=2),
        "conv2d-pointwise-padded": conv([2, 3, 2], 2, 1, padding=2),
        "transpose1d": conv([4, 4], 2, 3, transposed=True, stride=2, dilation=2, groups=2),
        "transpose2d": conv([3, 2, 2], 3, 4, transposed=True, stride=2, padding=1),
        "transpose2d-uneven": conv(
            [2, 3, 4],
            2,
            [2, 3],
            transposed=True,
            stride=[3, 2],
            padding=[0, 2],
            output_padding=[2, 1],
            groups=2,
        ),
        "max_pool1d": pool("max", [8, 2], 3, stride=2, padding=1, ties=True),
        "max_pool2d-odd": pool("max", [5, 7, 2], 2, ties=True),
        "max_pool2d-overlap": pool("max", [5, 6, 2], [3, 2], stride=[2, 1], padding=1, ties=True),
        "avg_pool1d-gaps": pool("avg", [8, 2], 2, stride=3),
        "avg_pool2d-overlap": pool("avg", [5, 6, 2], 3, stride=2, padding=[1, 0]),
        "global_pool": case(
            {"type": "global_pool"}, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), [3, 4, 2]
        ),
        "upsample1d": case({"type": "upsample"}, nn.Upsample(scale_factor=2), [3, 2]),
        "upsample2d": case(
            {"type": "upsample", "size": [2, 3]}, nn.Upsample(scale_factor=(2, 3)), [3, 2, 2]
        ),
        "flatten": case({"type": "flatten"}, nn.Flatten(), [3, 4, 2]),
        "layer_norm": case(
            {"type": "layer_norm", "eps": 0.01}, nn.LayerNorm(4, 0.01), [3, 4], plain
        ),
        "rms_norm": case({"type": "rms_norm"}, nn.RMSNorm(4), [3, 4], plain),
        "group_norm": case({"type": "group_norm", "groups": 2}, nn.GroupNorm(2, 6), [2, 3, 6]),
        "batch_norm": case({"type": "batch_norm"}, nn.BatchNorm1d(3), [3]),
        "batch_norm2d": case(
            {"type": "batch_norm", "eps": 0.01, "momentum": 0.3},
            nn.BatchNorm2d(3, 0.01, 0.3),
            [2, 4, 3],
        ),
        "batch_norm-shared": case(
            {"type": "batch_norm"},
            nn.BatchNorm1d(3),
            [3],
            shared_batch_norm,
            after={"again": {"use": "layer", "from": "tanh(layer) * 2 + 1"}},
        ),
        "attention": attention(),
        "attention-causal-lengths": attention(causal=True, lengths=True),
        "attention-cross": attention(memory=4, causal=True),
        "attention-cross-narrow": attention(memory=3, lengths=True),
    }


if __name__ == "__main__":
    write_cases("layers", cases())
