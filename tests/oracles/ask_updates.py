"""This script runs PyTorch with alternating updates, averaged weights, a teacher, and Muon."""

from unittest.mock import patch

import numpy as np
import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler, swa_utils

from tests.oracles.descent import as_tensors, halves, scramble
from tests.oracles.stored import Case, write_cases

STEPS, BATCH = 12, 4
RANDOM = np.random.default_rng(0)
DATA = {"x": halves(RANDOM, 10, 3), "y": halves(RANDOM, 10, 2)}
FIELDS = {name: {"type": "number"} for name in DATA}


def dense(units, **options):
    return {"type": "dense", "units": units, **options}


def network(**modules):
    net = nn.ModuleDict(modules)
    scramble(net, np.random.default_rng(1))
    return net


def state(net):
    return {name: tensor.numpy().copy() for name, tensor in net.state_dict().items()}


def descend(optimizers, loss, net, clip=None):
    net.zero_grad()
    loss.backward()
    if clip:
        groups = (group for each in optimizers for group in each.param_groups)
        nn.utils.clip_grad_norm_([x for group in groups for x in group["params"]], clip)
    for each in optimizers:
        each.step()


def case(recipe, net, step, score, *, evaluated=None, data=DATA):
    """`step(number, rows)` trains `net`, and `score(model, rows)` is the validation loss."""
    start = {k: x.astype(np.float16) if x.dtype.kind == "f" else x for k, x in state(net).items()}
    columns, evaluated, losses = as_tensors(data), evaluated or net, []
    batches = torch.arange(len(data["y"])).split(BATCH)
    for number in range(STEPS):
        net.train()
        step(number, {name: x[batches[number % len(batches)]] for name, x in columns.items()})
        losses.append(score(evaluated.eval(), columns).item())
    fixed = {"steps": STEPS, "batch": BATCH, "shuffle": False, "evaluate_every": 1, "keep": "last"}
    sources = {"train": "data.npz", "valid": "data.npz", "fields": FIELDS}
    recipe = recipe | {"data": sources | recipe.get("data", {}), "train": recipe["train"] | fixed}
    return Case(recipe, {"losses": {"valid": losses}}, data, start, state(evaluated))


def average_of(net, decay):
    function = swa_utils.get_ema_multi_avg_fn(decay)
    average = swa_utils.AveragedModel(net, multi_avg_fn=function, use_buffers=True)
    average.update_parameters(net)  # the first call copies the initial weights
    return average


def gan(every=1, clip=None, ema=None):
    """The generator maps `x`, which stands for noise, and the critic tells the result from `y`."""
    net = network(
        generator=nn.Linear(3, 2),
        critic=nn.ModuleDict({"hidden": nn.Linear(2, 5), "out": nn.Linear(5, 1)}),
    )
    optimizers = [
        optim.SGD(net.critic.parameters(), 0.05, momentum=0.5),
        optim.Adam(net.generator.parameters(), 0.1, betas=(0.5, 0.9)),
    ]
    schedules = [lr_scheduler.CosineAnnealingLR(each, STEPS) for each in optimizers]
    average = ema and average_of(net, ema)

    def critic(net, points):
        return net.critic.out(net.critic.hidden(points).tanh())

    def critic_loss(net, rows):
        real, fake = critic(net, rows["y"]), critic(net, net.generator(rows["x"]))
        return (functional.softplus(-real) + functional.softplus(fake)).mean()

    def step(number, rows):
        y = rows["y"].clone().requires_grad_()
        (slope,) = torch.autograd.grad(critic(net, y).sum(), y, create_graph=True)
        descend(optimizers[:1], critic_loss(net, rows) + slope.square().sum(1).mean(), net, clip)
        if number % every == 0:
            fake = critic(net, net.generator(rows["x"]))
            descend(optimizers[1:], functional.softplus(-fake).mean(), net, clip)
        for each in schedules:
            each.step()
        if average:
            average.update_parameters(net)

    body = {"hidden": dense(5, activation="tanh"), "out": dense(1)}
    updates = {
        "critic": {
            "loss": "softplus(-critic) + softplus(fake)",
            "penalty": "sum(grad(sum(critic), y)**2)",
            "only": "critic",
            "optimizer": {"type": "sgd", "lr": 0.05, "momentum": 0.5},
        },
        "generator": {
            "loss": "softplus(-fake)",
            "only": "generator",
            "optimizer": {"lr": 0.1},
            "every": every,
        },
    }
    shared = {"optimizer": {"type": "adam", "betas": [0.5, 0.9]}, "schedule": "cosine"}
    recipe = {
        "model": {
            "generator": dense(2, **{"from": "x"}),
            "critic": {"type": "block", "from": "y", "body": body},
            "fake": {"use": "critic", "from": "generator"},
        },
        "train": shared | {"updates": updates, "clip": clip, "ema": ema},
    }
    return case(recipe, net, step, critic_loss, evaluated=average and average.module)


def overlapping():
    """Two optimizers, each with its own moments, change one layer. One has the recipe's loss."""
    net = network(hidden=nn.Linear(3, 4), norm=nn.BatchNorm1d(4), out=nn.Linear(4, 2))
    first, second = (
        optim.RMSprop(net.hidden.parameters(), 0.02),
        optim.AdamW(net.parameters(), 0.05),
    )

    def loss(net, rows):
        return functional.mse_loss(net.out(net.norm(net.hidden(rows["x"]).tanh())), rows["y"])

    def step(number, rows):
        if number % 3 == 0:
            descend([first], net.norm(net.hidden(rows["x"]).tanh()).pow(4).mean(), net)
        descend([second], loss(net, rows), net)

    tails = {"loss": "norm**4", "only": "hidden", "every": 3}
    tails["optimizer"] = {"type": "rmsprop", "lr": 0.02}
    recipe = {
        "model": {
            "hidden": dense(4, activation="tanh"),
            "norm": {"type": "batch_norm"},
            "out": dense(2),
        },
        "outputs": {"y": "out"},
        "train": {
            "optimizer": {"type": "adamw", "lr": 0.05},
            "updates": {"tails": tails, "fit": {}},
        },
    }
    return case(recipe, net, step, loss)


def averaged():
    net = network(hidden=nn.Linear(3, 4), norm=nn.BatchNorm1d(4), out=nn.Linear(4, 2))
    optimizer, average = optim.Adam(net.parameters(), 0.1), average_of(net, 0.8)

    def loss(net, rows):
        return functional.mse_loss(net.out(net.norm(net.hidden(rows["x"]).tanh())), rows["y"])

    def step(number, rows):
        descend([optimizer], loss(net, rows), net)
        average.update_parameters(net)
        average.module.norm.num_batches_tracked.copy_(net.norm.num_batches_tracked)

    recipe = {
        "model": {
            "hidden": dense(4, activation="tanh"),
            "norm": {"type": "batch_norm"},
            "out": dense(2),
        },
        "outputs": {"y": "out"},
        "train": {"optimizer": {"type": "adam", "lr": 0.1}, "ema": 0.8},
    }
    return case(recipe, net, step, loss, evaluated=average.module)


def evaluating():
    """The teacher's parameters train, so only `evaluating` holds its statistics and dropout."""
    layers = {"hidden": nn.Linear(3, 4), "norm": nn.BatchNorm1d(4), "drop": nn.Dropout(0.5)}
    net = network(teacher=nn.ModuleDict(layers), student=nn.Linear(3, 4), norm=nn.BatchNorm1d(4))
    optimizer = optim.SGD(net.parameters(), 0.1)

    def loss(net, rows):
        teacher = nn.Sequential(*net.teacher.values()).eval()
        target = teacher(rows["x"]) + teacher(rows["x"] ** 2)
        return functional.mse_loss(net.norm(net.student(rows["x"]).tanh()), target)

    body = {"hidden": dense(4), "norm": {"type": "batch_norm"}, "drop": {"type": "dropout"}}
    recipe = {
        "model": {
            "teacher": {"type": "block", "body": body | {"out": "drop * progress + training"}},
            "again": {"use": "teacher", "from": "x**2"},
            "student": dense(4, activation="tanh", **{"from": "x"}),
            "norm": {"type": "batch_norm"},
        },
        "loss": "mse(norm, teacher + again)",
        "train": {"optimizer": {"type": "sgd", "lr": 0.1}, "evaluating": "teacher"},
    }
    return case(recipe, net, lambda _, rows: descend([optimizer], loss(net, rows), net), loss)


def muon(options=(), adamw=(), *, excludes=False, clip=None):
    """The matrices are a kernel of 6 x 9, and tall, square and wide ones."""
    net = network(
        embed=nn.Embedding(5, 3),
        conv=nn.Conv1d(3, 6, 3),
        tall=nn.Linear(6, 14),
        square=nn.Linear(14, 14),
        out=nn.Linear(14, 2),
    )
    kernel = nn.Parameter(net.conv.weight.detach().flatten(1))  # it shares the layer's memory
    net.conv.weight.register_post_accumulate_grad_hook(
        lambda weight: setattr(kernel, "grad", weight.grad.flatten(1))
    )
    matrices = [net.tall.weight, net.square.weight, *([] if excludes else [net.out.weight])]
    others = [x for x in net.parameters() if all(x is not y for y in [net.conv.weight, *matrices])]
    optimizers = [
        optim.Muon([kernel, *matrices], **dict(options)),
        optim.AdamW(others, **dict(adamw)),
    ]
    schedules = [lr_scheduler.LinearLR(each, 1, 0, STEPS) for each in optimizers]

    def loss(net, rows):
        x = net.conv(net.embed(rows["word"]).mT)[..., 0].tanh()
        return functional.mse_loss(net.out(net.square(net.tall(x).tanh()).tanh()), rows["y"])

    def step(number, rows):
        # PyTorch orthogonalises in bfloat16, whose rounding would hide small mistakes.
        with patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
            descend(optimizers, loss(net, rows), net, clip)
        for each in schedules:
            each.step()

    optimizer = {"type": "muon", **dict(options), "adamw": dict(adamw)}
    recipe = {
        "data": {"fields": {"word": {"type": "category", "classes": 5}, "y": FIELDS["y"]}},
        "model": {
            "embed": {"type": "embedding", "units": 3},
            "conv": {"type": "conv", "filters": 6, "kernel": 3, "padding": 0, "activation": "tanh"},
            "tall": dense(14, activation="tanh", **{"from": "conv[0]"}),
            "square": dense(14, activation="tanh"),
            "out": dense(2),
        },
        "outputs": {"y": "out"},
        "train": {
            "optimizer": optimizer | ({"exclude": "out"} if excludes else {}),
            "schedule": "linear",
            "clip": clip,
        },
    }
    data = {"word": np.random.default_rng(2).integers(5, size=(10, 3)), "y": DATA["y"]}
    return case(recipe, net, step, loss, data=data)


if __name__ == "__main__":
    plain = {"lr": 0.05, "momentum": 0.7, "nesterov": False, "ns_steps": 7, "weight_decay": 0.3}
    plain |= {"ns_coefficients": [1.875, -1.25, 0.375], "eps": 0.5}
    matched = {"lr": 0.02, "adjust_lr_fn": "match_rms_adamw"}
    cases = {
        "gan": gan(),
        "gan-every-clip-ema": gan(every=2, clip=0.3, ema=0.7),
        "overlapping": overlapping(),
        "ema": averaged(),
        "evaluating": evaluating(),
        "muon": muon(),
        "muon-options": muon(plain, {"lr": 0.01, "betas": [0.8, 0.9], "amsgrad": True}),
        "muon-matched": muon(matched, {"lr": 0.03}, excludes=True, clip=0.5),
    }
    write_cases("updates", cases)
