"""This script trains a network with two tables, by PyTorch's sparse and dense optimizers."""

import numpy as np
import torch
from torch import nn, optim

from tests.oracles.descent import descend, halves, scramble
from tests.oracles.stored import write_cases

RANDOM = np.random.default_rng(0)
# Rows repeat an index, no batch has them all, and no row has the last five.
DATA = {
    "x": RANDOM.integers(0, 30, (10, 3)),
    "z": RANDOM.integers(0, 35, 10),
    "y": halves(RANDOM, 10),
}
DATA["x"][0] = DATA["x"][2, 1] = 7
RECIPE = {
    "data": {
        "fields": {
            "x": {"type": "number"},
            "z": {"type": "number"},
            "y": {"type": "number"},
        }
    },
    "model": {
        "words": {"type": "embedding", "from": "x", "units": 4, "count": 40},
        "users": {"type": "embedding", "from": "z", "units": 4, "count": 40},
        "again": {"use": "words", "from": "z"},
        "out": {"type": "dense", "from": "tanh(sum(words, 0) * users + again)", "units": 1},
    },
    "loss": "(out[0] - y)**2",
}


class Net(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.words, self.users = (nn.Embedding(40, 4, sparse=sparse) for _ in range(2))
        self.out = nn.Linear(4, 1)
        scramble(self, np.random.default_rng(1))

    def loss(self, rows):
        mixed = self.words(rows["x"]).sum(1) * self.users(rows["z"]) + self.words(rows["z"])
        return (self.out(mixed.tanh())[:, 0] - rows["y"]).square().mean()


class SparseAndDenseAdam:
    def __init__(self, net, weight_decay=0, **options):
        tables = [net.words.weight, net.users.weight]
        self.sparse = optim.SparseAdam(tables, **options)
        self.dense = optim.Adam(net.out.parameters(), weight_decay=weight_decay, **options)

    def step(self, closure):
        self.dense.step(closure)
        self.sparse.step()


def case(kind, clip=None, **options):
    net = Net(sparse=kind == "sparse_adam")
    if kind == "sparse_adam":
        optimizer = SparseAndDenseAdam(net, **options)
    else:
        kinds = {"sgd": optim.SGD, "adam": optim.Adam, "adamw": optim.AdamW}
        optimizer = kinds[kind](net.parameters(), **options)

    def after_backward():
        norm = torch.cat([x.grad.to_dense().flatten() for x in net.parameters()]).norm()
        for each in net.parameters() if clip else ():
            each.grad *= min(1, clip / (norm + 1e-6))  # `clip_grad_norm_` takes no sparse gradient

    train = {"steps": 9, "batch": 4, "clip": clip, "optimizer": {"type": kind, **options}}
    recipe = RECIPE | {"train": train}
    return descend(recipe, net, DATA, net.loss, optimizer, after_backward=after_backward)


if __name__ == "__main__":
    cases = {
        "sparse_adam": case("sparse_adam", lr=0.05),
        "sparse_adam-clip": case("sparse_adam", 0.3, lr=0.05, eps=1e-2, weight_decay=0.1),
        "adam-decay": case("adam", lr=0.05, weight_decay=0.1),
        "adamw-clip": case("adamw", 0.3, lr=0.05, eps=1e-2),
        "sgd": case("sgd", lr=0.1),
        "sgd-momentum": case("sgd", lr=0.1, momentum=0.9),
    }
    write_cases("embeddings", cases)
