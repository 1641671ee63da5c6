"""This script trains in PyTorch with batch-wide losses, states, augmentation and sorting.

Only the uniform random numbers come from nncli's generator, so that both sides draw the same.
"""

import colorsys
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from nncli.ir.noise import digest
from nncli.ir.primitives.random import derive_key, draw_uniform
from tests.oracles.descent import descend, halves, scramble
from tests.oracles.stored import write_cases

RANDOM = np.random.default_rng(0)
TABLE = {
    "x": halves(RANDOM, 10, 3),
    "y": halves(RANDOM, 10, 3),
    "kind": np.array([0, 1, 0, 1, 0, 0, 2, 2, 1, 1]),
}
PICTURES = {
    "x": RANDOM.random((7, 5, 6, 3)).astype(np.float16),
    "mask": RANDOM.integers(3, size=(7, 5, 6)),
    "depth": halves(RANDOM, 7, 5, 6),
}
DENSE = {"type": "dense", "units": 3}


class Net(nn.Module):
    """`h` is a dense layer, and `gain` scales its input."""

    def __init__(self, **more):
        super().__init__()
        self.h, self.gain, self.step = nn.Linear(3, 3), nn.Parameter(torch.ones(3)), 0
        for name, each in more.items():
            is_module = isinstance(each, nn.Module)
            (self.add_module if is_module else self.register_buffer)(name, each)
        scramble(self, np.random.default_rng(1))

    def uniform(self, rows, path, draw, *shape):
        """Return the numbers of a node's draw, which counts from 1, for each row."""
        key = derive_key(derive_key(np.zeros(1, int), np.array([self.step])), np.arange(len(rows)))
        key = derive_key(key, np.array([digest(f"{path} {draw}")]))
        numbers = draw_uniform(key[:, None], np.arange(math.prod(shape)))
        return torch.tensor(numbers).double().reshape(-1, *shape)


def case(loss, nodes, recipe, *, data=TABLE, batch=4, fields=(), **more):
    """`loss(net, batch)` gives a mean, or a sum and its weight. Evaluation goes batch by batch."""
    net = Net(**more)

    def whole(rows):
        total = weight = 0
        for part in torch.arange(len(rows["x"])).split(batch):
            found = loss(net, {name: column[part] for name, column in rows.items()})
            own, share = found if isinstance(found, tuple) else (found * len(part), len(part))
            total, weight = total + own, weight + share
        return total / weight

    def count(_):
        net.step += 1

    kinds = {k: {"type": "category" if x.dtype.kind == "i" else "number"} for k, x in data.items()}
    recipe = {
        "data": {"fields": kinds | dict(fields), "blanks": "mask"},
        "model": {"gain": {"type": "param", "shape": 3}, "scaled": "x * gain", **nodes},
        "train": {"steps": 5, "batch": batch, "optimizer": {"type": "sgd", "lr": 0.2}},
        **recipe,
    }
    optimizer = torch.optim.SGD(net.parameters(), 0.2)
    return descend(recipe, net, data, whole, optimizer, after_step=count)


def hidden(net, rows):
    return net.h(rows["x"] * net.gain)


def batch_cases():
    def pairs(net, rows):
        scores = hidden(net, rows) @ net.h(rows["y"]).T
        return functional.cross_entropy(scores, torch.arange(len(scores)))

    def symmetric(net, rows):
        q, k = (functional.normalize(x) for x in (hidden(net, rows), rows["y"]))
        scores, own = q @ k.T * net.gain[0].exp(), torch.arange(len(q))
        losses = (functional.cross_entropy(x, own, label_smoothing=0.1) for x in (scores, scores.T))
        return sum(losses)

    def margins(net, rows):
        h, same = hidden(net, rows), rows["kind"][:, None] == rows["kind"]
        squares = (h[:, None] - h).square().sum(-1)
        losses = torch.where(same, squares, (2 - squares).relu())
        return losses.sum(), losses.numel()

    def normed(net, rows):
        h = net.norm(hidden(net, rows))
        return functional.cross_entropy(h @ rows["y"].T, torch.arange(len(h))) + h.var(0, False)[0]

    def known(net, rows):
        is_known = ~rows["y"][:, 0].isnan()
        errors = (hidden(net, rows)[:, :1] - rows["y"][is_known, 0]).square()
        return errors.sum(), errors.numel()

    two = {"h": DENSE, "k": {"use": "h", "from": "y"}}
    contrastive = {"loss": "cross_entropy(all_rows(k) @ h, row_index)"}
    yield "all_rows", case(pairs, two, contrastive)
    yield "all_rows-one_left", case(pairs, two, contrastive, batch=3)
    units = {"h": DENSE, "q": "h / norm(h) * exp(gain[0])", "k": "y / norm(y)"}
    text = "cross_entropy(all_rows({}) @ {}, row_index, smoothing=0.1)"
    both = f"{text.format('k', 'q')} + {text.format('q', 'k')}"
    yield "all_rows-symmetric", case(symmetric, units, {"loss": both})
    squares = "sum((all_rows(h) - h)**2, axis=-1)"
    text = f"where(all_rows(kind) == kind, {squares}, relu(2 - {squares}))"
    yield "all_rows-each_pair", case(margins, {"h": DENSE}, {"loss": text})
    text = "cross_entropy(all_rows(y) @ n, row_index) + mean_rows((n[0] - mean(all_rows(n[0])))**2)"
    nodes = {"h": DENSE, "norm": {"type": "batch_norm"}, "n": "norm"}
    yield "all_rows-batch_norm", case(normed, nodes, {"loss": text}, norm=nn.BatchNorm1d(3))
    gappy = TABLE | {"y": np.where(np.arange(10)[:, None] % 4 == 1, np.nan, TABLE["y"])}
    recipe = {"outputs": {"y": "h"}, "loss": "(h[0] - all_rows(y[0]))**2"}
    yield "all_rows-blanks", case(known, {"h": DENSE}, recipe, data=gappy)


def state_cases():
    def quantised(net, rows):
        h, book = hidden(net, rows), net.sums / net.counts[:, None].square().add(1)
        codes = functional.one_hot(torch.cdist(h, book).argmin(1), 4).double()
        loss = (h - codes @ book).square().mean()
        if net.training:
            net.counts = 0.8 * net.counts + 0.2 * codes.sum(0)
            net.sums = 0.8 * net.sums + 0.2 * codes.T @ h.detach()
        return loss

    def queued(net, rows):
        h = hidden(net, rows)
        loss = (h @ net.queue.T).logsumexp(1).mean()
        if net.training:
            net.queue = torch.cat([h.detach(), net.queue])[:6]
            net.unread = net.unread + len(h)
        return loss

    nodes = {
        "h": DENSE,
        "counts": {"type": "state", "shape": 4, "next": "0.8 * counts + 0.2 * sum_rows(code)"},
        "sums": {"type": "state", "shape": [4, 3]}
        | {"next": "0.8 * sums + 0.2 * sum_rows(code[:, None] * h)"},
        "book": "sums / (counts[:, None]**2 + 1)",
        "code": "one_hot(argmax(-sum((book - h)**2, axis=-1)), 4)",
    }
    buffers = {"counts": torch.ones(4), "sums": torch.ones(4, 3)}
    yield "state-codebook", case(quantised, nodes, {"loss": "mse(h, code @ book)"}, **buffers)
    nodes = {
        "h": DENSE,
        "queue": {
            "type": "state",
            "shape": [6, 3],
            "next": "concat(all_rows(h), queue, axis=0)[:6]",
        },
        "unread": {"type": "state", "shape": 1, "next": "unread + sum_rows(1)"},
    }
    buffers = {"queue": torch.ones(6, 3), "unread": torch.ones(1)}
    yield "state-queue", case(queued, nodes, {"loss": "logsumexp(queue @ h)"}, **buffers)


def flipped(net, arrays):
    flips = net.uniform(arrays[0], "changed", 1) < 0.5
    return [torch.stack([x.flip(1) if f else x for x, f in zip(each, flips)]) for each in arrays]  # noqa: B905


def shifted(net, arrays):
    tops, lefts = ((net.uniform(arrays[0], "changed", n) * 3).long() for n in (1, 2))
    padded = [functional.pad(x, [0, 0] * (x.ndim - 3) + [1] * 4) for x in arrays]
    return [
        torch.stack([x[i : i + 5, j : j + 6] for x, i, j in zip(each, tops, lefts, strict=True)])
        for each in padded
    ]


def zoomed(net, arrays):
    x, mask, depth = arrays
    area, ratio, top, left = (net.uniform(x, "changed", n) for n in (1, 2, 3, 4))
    area, ratio = 0.3 + 0.7 * area, 0.5 * 4**ratio
    height, width = (area / ratio).sqrt().clamp(max=1), (area * ratio).sqrt().clamp(max=1)
    across, down = (2 * left - 1) * (1 - width), (2 * top - 1) * (1 - height)
    theta = torch.stack([width, 0 * top, across, 0 * top, height, down], 1).reshape(-1, 2, 3)
    grid = functional.affine_grid(theta, (len(x), 1, 5, 6), False)

    def sample(pictures, mode):
        return functional.grid_sample(pictures.double(), grid, mode, "border", False)

    x = sample(x.movedim(-1, 1), "bilinear").movedim(1, -1)
    mode = "nearest" if net.has_blanks else "bilinear"
    return x, sample(mask[:, None], "nearest")[:, 0].long(), sample(depth[:, None], mode)[:, 0]


def jittered(net, arrays):
    """These are torchvision's formulas, and the hue is turned by the standard library."""
    x = arrays[0]
    draws = [2 * net.uniform(x, "changed", n, 1, 1, 1) - 1 for n in (1, 2, 3, 4)]

    def grey():
        return x @ torch.tensor([[0.2989], [0.587], [0.114]])

    x = (x * (1 + 0.4 * draws[0])).clamp(0, 1)
    x = torch.lerp(grey().mean((1, 2), True), x, 1 + 0.5 * draws[1]).clamp(0, 1)
    x = torch.lerp(grey(), x, 1 + 0.6 * draws[2]).clamp(0, 1)
    for row, *at in np.ndindex(x.shape[:3]):
        hue, *rest = colorsys.rgb_to_hsv(*x[row, *at].tolist())
        turned = (hue + 0.3 * draws[3][row].item()) % 1
        x[row, *at] = torch.tensor(colorsys.hsv_to_rgb(turned, *rest))
    return x, *arrays[1:]


def shares(net, x, alpha):
    """Return Beta(alpha, alpha) from Student's t, by Bailey's polar method, folded above 1/2."""
    u, v = (net.uniform(x, "mixed", n) for n in (1, 2))
    t = (2 * alpha * (u ** (-1 / alpha) - 1)).sqrt() * (2 * math.pi * v).cos()
    return 0.5 + t.abs() / (2 * (2 * alpha + t**2).sqrt())


def augmentation_cases():
    def segmented(change, node, *, blanks=False, after_gain=True):
        def loss(net, rows):
            net.has_blanks = blanks
            x, mask, depth = (
                rows["x"] * (net.gain if after_gain else 1),
                rows["mask"],
                rows["depth"],
            )
            known, inside = ~depth.isnan(), torch.ones(depth.shape)
            if net.training:
                moved, inside = (change(net, [x, mask, y])[2] for y in (known.double(), inside))
                (x, mask, depth), known = change(net, [x, mask, depth]), moved > 0.5
            h = net.h(x if after_gain else x * net.gain)
            errors = (h[..., 0][known] - depth[known]).square()
            return functional.cross_entropy(h[inside > 0.5], mask[inside > 0.5]) + errors.mean()

        nodes = {"changed": {"from": "scaled" if after_gain else "x"} | node}
        nodes["h"] = DENSE | {"from": "changed" if after_gain else "changed * gain"}
        gaps = np.where(np.arange(30).reshape(5, 6) % 7 == 0, np.nan, PICTURES["depth"])
        data = PICTURES | ({"depth": gaps} if blanks else {})
        made = case(loss, nodes, {"outputs": {"mask": "h", "depth": "h[..., 0]"}}, data=data)
        made.recipe["data"]["blanks"] = "mask" if blanks else None
        return made

    both = {"with": ["mask", "depth"]}
    yield "random_flip", segmented(flipped, {"type": "random_flip"} | both, blanks=True)
    crop = {"type": "random_crop", "padding": 1} | both
    yield "random_crop", segmented(shifted, crop, blanks=True)
    zoom = {"type": "random_resized_crop", "scale": [0.3, 1], "ratio": [0.5, 2]} | both
    yield "random_resized_crop", segmented(zoomed, zoom)
    yield "random_resized_crop-blanks", segmented(zoomed, zoom, blanks=True)
    jitter = {"brightness": 0.4, "contrast": 0.5, "saturation": 0.6, "hue": 0.3, "with": "mask"}
    yield "color_jitter", segmented(jittered, {"type": "color_jitter"} | jitter, after_gain=False)

    def mixing(smoothing=0, weight=None):
        def loss(net, rows):
            x, labels = rows["x"] * net.gain, functional.one_hot(rows["kind"], 3).double()
            if net.training:
                share = shares(net, x, 0.7)[:, None]
                x, labels = (torch.lerp(each.roll(1, 0), each, share) for each in (x, labels))
            options = {"reduction": "sum", "label_smoothing": smoothing}
            total = functional.cross_entropy(net.h(x), labels, weight, **options)
            return total, len(x) if weight is None else (labels @ weight).sum()

        return loss

    nodes = {"mixed": {"type": "mixup", "alpha": 0.7, "with": "kind"}, "h": DENSE}
    recipe = {"outputs": {"kind": "h"}}
    smooth = recipe | {"loss": "cross_entropy(h, kind, smoothing=0.1)"}
    yield "mixup-smoothing", case(mixing(0.1), nodes, smooth, batch=3)
    balance, weight = {"type": "category", "balance": True}, 1 / torch.tensor([4.0, 4, 2])
    yield "mixup-balance", case(mixing(weight=weight), nodes, recipe, fields={"kind": balance})


def function_cases():
    def ordered(net, rows):
        h = hidden(net, rows)
        ties = (2 * h).floor().argsort(dim=1, descending=True, stable=True)
        ranked = (
            h.sort(1).values * torch.arange(1, 4) + (h * 2).round() * h + h.gather(1, ties) ** 3
        )
        return ranked.sin().mean() + (h.topk(2, 2).values * torch.tensor([1, -2])).mean()

    def resized(net, rows):
        h = hidden(net, rows).movedim(-1, 1)
        return functional.interpolate(h, (8, 4), mode="bilinear").sin().mean()

    def attended(net, rows):
        h = hidden(net, rows)[:, 0, :, None].transpose(1, 2).expand(-1, 2, -1, -1)
        h = torch.stack([h[:, 0], h[:, 1].sin()], 1)
        weights = functional.scaled_dot_product_attention(h, h, torch.eye(6), is_causal=True)
        if net.training:
            weights = weights * (net.uniform(h, "mixed", 1, 2, 6, 6) >= 0.4) / 0.6
        return (weights @ h).sin().mean()

    table = {"x": PICTURES["x"][:, 0, :3] * 2 - 1}
    ties = "h[argsort(floor(2 * h), 0, descending=true), arange(3)]"
    text = f"mean(sin(sort(h, 0) * [1, 2, 3] + round(h * 2) * h + {ties}**3))"
    text += " + mean(top_k(h, 2) * [1, -2])"
    yield "sorting", case(ordered, {"h": DENSE}, {"loss": text}, data=table)
    nodes = {"h": DENSE, "small": {"type": "interpolate", "size": [8, 4], "mode": "bilinear"}}
    yield "bilinear", case(resized, nodes, {"loss": "sin(small)"}, data={"x": PICTURES["x"]})
    attention = {"type": "attention", "heads": 2, "causal": True, "dropout": 0.4}
    nodes = {"h": DENSE, "s": "concat(h[0], sin(h[0]))", "mixed": attention | {"from": ["s"] * 3}}
    yield (
        "attention-dropout",
        case(attended, nodes, {"loss": "sin(mixed)"}, data={"x": PICTURES["x"]}),
    )


if __name__ == "__main__":
    groups = batch_cases, state_cases, augmentation_cases, function_cases
    write_cases("language", {name: each for group in groups for name, each in group()})
