"""This script runs PyTorch's optimizers, schedules and losses on one small network."""

import numpy as np
import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

from tests.oracles.descent import descend, halves, scramble
from tests.oracles.stored import write_cases

STEPS, LR = 12, 0.1
RANDOM = np.random.default_rng(0)
DATA = {
    "x": halves(RANDOM, 10, 3),
    "y": halves(RANDOM, 10),
    "kind": np.array([0, 1, 0, 2, 0, 0, 1, 0, 2, 1]),
    "w": abs(halves(RANDOM, 10)),
}
GAPPY = {**DATA, "y": np.where([0, 1, 0, 0, 1, 1, 1, 1, 0, 0], np.nan, DATA["y"])}
FIELDS = {name: {"type": "category" if name == "kind" else "number"} for name in DATA}
BALANCED = {**FIELDS, "kind": {"type": "category", "balance": True}}
BALANCE = 1 / torch.tensor(DATA["kind"]).bincount()
OPTIMIZERS = {
    "sgd": optim.SGD,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
    "adagrad": optim.Adagrad,
}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(3, 4), nn.Linear(4, 4)
        scramble(self, np.random.default_rng(1))

    def forward(self, x):
        return self.out(self.hidden(x).tanh())


def squared_error(out, rows):
    known = ~rows["y"].isnan()
    return (out[known, 3] - rows["y"][known]).square().sum() / max(1, known.sum())


def cross_entropy(out, rows, **options):
    return functional.cross_entropy(out[:, :3], rows["kind"], **options)


def case(loss=squared_error, recipe=(), train=(), *, data=DATA, schedule=None, groups=None):
    train = {"steps": STEPS, "batch": 4, "optimizer": {"type": "sgd", "lr": LR}, **dict(train)}
    recipe = {
        "data": {"fields": FIELDS},
        "model": {
            "hidden": {"type": "dense", "units": 4, "activation": "tanh"},
            "out": {"type": "dense", "units": 4},
        },
        "outputs": {"y": "out[3]"},
        **dict(recipe),
        "train": train,
    }
    net, options = Net(), dict(train["optimizer"])
    optimizer = OPTIMIZERS[options.pop("type")]((groups or Net.parameters)(net), **options)
    scheduler = schedule and schedule(optimizer)

    def objective(rows):
        x = rows["x"].clone().requires_grad_()
        return loss(net(x), {**rows, "x": x})

    def after_backward():
        for path, factor in train.get("grad_scale", {}).items():
            net.get_parameter(path).grad *= factor
        if "clip" in train:
            nn.utils.clip_grad_norm_(net.parameters(), train["clip"])

    def after_step(valid_loss):
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            scheduler.step(valid_loss)
        elif scheduler and scheduler.last_epoch < STEPS - 1:
            scheduler.step()

    return descend(
        recipe,
        net,
        data,
        objective,
        optimizer,
        after_backward=after_backward,
        after_step=after_step,
    )


def optimizer_cases():
    decay = {"lr": 0.05, "weight_decay": 0.1}
    for kind, options in [
        *((kind, {}) for kind in OPTIMIZERS),
        ("sgd", decay),
        ("sgd", {**decay, "momentum": 0.9, "dampening": 0.3}),
        ("sgd", {**decay, "momentum": 0.8, "nesterov": True}),
        ("adam", {**decay, "betas": [0.8, 0.9], "eps": 1e-3}),
        ("adam", {**decay, "betas": [0.8, 0.5], "amsgrad": True}),
        ("adamw", {**decay, "betas": [0.8, 0.5], "eps": 1e-3, "amsgrad": True}),
        ("rmsprop", {**decay, "alpha": 0.9, "eps": 1e-3, "momentum": 0.5}),
        ("rmsprop", {**decay, "alpha": 0.9, "centered": True}),
        ("adagrad", {**decay, "lr_decay": 0.2, "initial_accumulator_value": 0.3, "eps": 1e-3}),
    ]:
        yield "-".join([kind, *options]), case(train={"optimizer": {"type": kind, **options}})

    def groups(net):
        return [
            {"params": net.hidden.weight, "lr": 0.005},
            {"params": net.hidden.bias, "lr": 0.005, "weight_decay": 0},
            {"params": net.out.weight, "weight_decay": 0.2},
            {"params": net.out.bias, "weight_decay": 0},
        ]

    scales = {"lr_scale": {"hidden": 0.1}, "decay_scale": {"out": 2, "*.bias": 0}}
    for kind in ("sgd", "adamw"):
        train = {"optimizer": {"type": kind, **decay}, **scales}
        yield f"{kind}-scales", case(train=train, groups=groups)
    yield "clip", case(train={"clip": 0.8, "optimizer": {"type": "sgd", **decay}})
    yield "clip-scaled", case(train={"clip": 0.8, "grad_scale": {"hidden.weight": 3}})


def schedule_cases():
    def schedules(steps):
        return {
            "constant": ({}, lambda o: lr_scheduler.ConstantLR(o, 1)),
            "cosine": ({"min_lr": 0.01}, lambda o: lr_scheduler.CosineAnnealingLR(o, steps, 0.01)),
            "linear": ({"min_lr": 0.02}, lambda o: lr_scheduler.LinearLR(o, 1, 0.02 / LR, steps)),
            "step": ({"every": 4, "factor": 0.5}, lambda o: lr_scheduler.StepLR(o, 4, 0.5)),
        }

    def warmed(after):
        return lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o, 1 / 3, 1, 2), after(o)], [3]
        )

    for kind, (options, schedule) in schedules(STEPS).items():
        yield kind, case(train={"schedule": {"type": kind, **options}}, schedule=schedule)
    for kind, (options, schedule) in schedules(STEPS - 3).items():
        train = {"schedule": {"type": kind, "warmup": 3, **options}}
        yield f"{kind}-warmup", case(train=train, schedule=warmed(schedule))

    def one_cycle(o):
        return lr_scheduler.OneCycleLR(o, LR, STEPS, cycle_momentum=False)

    yield "one_cycle", case(train={"schedule": "one_cycle"}, schedule=one_cycle)

    plateau = {"factor": 0.5, "patience": 1, "min_lr": 0.15}
    made = []

    def on_plateau(o):
        made.append(lr_scheduler.ReduceLROnPlateau(o, **plateau))
        return made[0]

    train = {"optimizer": {"type": "sgd", "lr": 0.5}, "schedule": {"type": "plateau", **plateau}}
    yield "plateau", case(train=train, schedule=on_plateau)
    assert made[0].get_last_lr() == [0.15], "the case must reach `min_lr`"


def loss_cases():
    both = {"outputs": {"y": "out[3]", "kind": "out[:3]"}}
    kind = {"outputs": {"kind": "out[:3]"}}
    masked = {"data": {"fields": FIELDS, "blanks": "mask"}}
    awkward = {**both, "data": {"fields": BALANCED, "blanks": "mask"}}

    def total(out, rows):
        return squared_error(out, rows) + cross_entropy(out, rows)

    def balanced(out, rows):
        return cross_entropy(out, rows, weight=BALANCE)

    def awkward_total(out, rows):
        return squared_error(out, rows) + balanced(out, rows)

    def weighted(out, rows):
        weight = (rows["w"][:, None] * out.detach().sigmoid()).expand(-1, 4)
        summed = (weight * (out - rows["y"][:, None]).square()).sum()
        return summed / weight.sum(), summed

    def sharpe(out, rows):
        gain = out[:, 0].tanh() * rows["y"]
        return -gain.mean() / (gain.var(correction=0) + 0.1).sqrt()

    def dice(out, rows):
        chances, truth = out[:, :3].softmax(-1), functional.one_hot(rows["kind"], 3)
        return (1 - 2 * (chances * truth).sum(0) / ((chances + truth).sum(0) + 1)).mean()

    def slope(y, x):
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

    def penalised(out, rows):
        return squared_error(out, rows) + slope(out[:, 3], rows["x"]).square().sum(1).mean()

    def curved(out, rows):
        second = slope(slope(out[:, 3], rows["x"])[:, 0], rows["x"])[:, 1]
        return (second - rows["y"]).square().mean()

    summing = {"reduce": "sum", "optimizer": {"type": "sgd", "lr": 0.02}}
    weights = {"loss": {"value": "(out - y)**2", "weight": "w * sigmoid(out)"}}
    gain = "(tanh(out[0]) * y)"
    sharpe_text = f"-mean_rows{gain} / sqrt(mean_rows({gain}**2) - mean_rows{gain}**2 + 0.1)"
    chances, truth = "softmax(out[:3])", "one_hot(kind, 3)"
    dice_text = f"1 - 2 * sum_rows({chances} * {truth}) / (sum_rows({chances} + {truth}) + 1)"
    return {
        "cross_entropy": case(cross_entropy, kind),
        "balance": case(balanced, {**kind, "data": {"fields": BALANCED}}),
        "two_targets": case(total, both),
        "two_targets-sum": case(
            lambda out, rows: (total(out, rows), total(out, rows) * len(out)), both, summing
        ),
        "mask": case(squared_error, masked, data=GAPPY),
        "two_targets-mask-balance": case(awkward_total, awkward, data=GAPPY),
        "target_loss": case(
            lambda out, rows: awkward_total(out, rows) + 0.1 * out.abs().mean(),
            {**awkward, "loss": "target_loss + 0.1 * mean(abs(out))"},
            data=GAPPY,
        ),
        "weights": case(lambda out, rows: weighted(out, rows)[0], weights),
        "weights-sum": case(weighted, weights, summing),
        "mean_rows": case(sharpe, {"loss": sharpe_text}),
        "sum_rows": case(dice, {"loss": dice_text}),
        "grad": case(penalised, {"loss": "target_loss + sum(grad(out[3], x)**2)"}),
        "grad-nested": case(curved, {"loss": "(grad(grad(out[3], x)[0], x)[1] - y)**2"}),
    }


if __name__ == "__main__":
    write_cases("training", dict([*optimizer_cases(), *schedule_cases()]) | loss_cases())
