"""This script runs loops, switches and recurrent layers as plain Python, one row at a time."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import one_hot

from tests.oracles.descent import descend, halves, scramble
from tests.oracles.stored import write_cases

T, C, H = 5, 2, 3
RANDOM = np.random.default_rng(0)
LENGTHS = np.array([5, 0, 2, 3, 1, 4, 3, 0, 0, 0])  # the last batch takes no step at all
DATA = {
    "x": halves(RANDOM, 10, T, C),
    "v": halves(RANDOM, 10, H),
    "n": LENGTHS.astype(np.float16),
    "y": halves(RANDOM, 10),
    "kind": RANDOM.permutation(10) % 3,
    "text": RANDOM.integers(0, 4, (10, T)),
    "counts": RANDOM.integers(0, C + 1, (10, T)).astype(np.float16),
}
IS_REAL = np.arange(T) < LENGTHS[:, None]
DATA["counts"][~IS_REAL] = 99
DATA["p"] = np.where(IS_REAL, abs(halves(RANDOM, 10, T)) + 1, -1).astype(np.float16)
FIELDS = {k: {"type": "category" if x.dtype.kind == "i" else "number"} for k, x in DATA.items()}
CASES = {}


class Net(nn.Module):
    """Modules by their paths, with `__` for a dot."""

    def __init__(self, modules):
        super().__init__()
        for path, module in modules.items():
            *outer, name = path.split("__")
            owner = self
            for each in outer:
                if not hasattr(owner, each):
                    owner.add_module(each, nn.Module())
                owner = getattr(owner, each)
            owner.add_module(name, module)
        scramble(self, np.random.default_rng(1))


def case(model, *, loss="(out - y)**2", total=None, train=(), blocks=None, **modules):
    """`program(net, row)` gives `out`, and `total(outs, rows)` the loss."""

    def add(program):
        net = Net(modules)
        options = {"steps": 3, "batch": 4, "optimizer": {"type": "sgd", "lr": 0.05}, **dict(train)}
        recipe = {"data": {"fields": FIELDS}, "model": model, "loss": loss, "train": options}
        recipe |= {"blocks": blocks} if blocks else {}

        def objective(rows):
            outs = []
            for values in zip(*rows.values(), strict=True):
                row = dict(zip(rows, values, strict=True))
                row |= {name: row[name].clone().requires_grad_() for name in "xv"}
                outs.append(program(net, row | {"n": int(row["n"])}))
            found = (total or squared_error)(torch.stack(outs), rows)
            return found + 0 * sum(tensor.sum() for tensor in net.parameters())

        optimizer = torch.optim.SGD(net.parameters(), options["optimizer"]["lr"])
        made = CASES[program.__name__] = descend(recipe, net, DATA, objective, optimizer)
        assert np.isfinite(made.answers["losses"]["valid"]).all(), program.__name__
        return program

    return add


def squared_error(outs, rows):
    return (outs - rows["y"]).square().mean()


def dense(units, source=None, activation=None):
    options = {"type": "dense", "units": units, "from": source, "activation": activation}
    return {key: value for key, value in options.items() if value}


def cell(**options):
    return {
        "type": "loop",
        "over": {"x_t": "x"},
        "state": {"h": {"size": H, "next": "new"}},
        "body": {"mix": dense(H, "concat(x_t, h)"), "new": "tanh(mix)"},
        **options,
    }


def run_cell(mix, x, order, h=None, truncate=None, until=None):
    """The final state, the stack, and the steps taken."""
    h, stack, taken = torch.zeros(H) if h is None else h, [torch.zeros(H)] * len(x), 0
    for t in order:
        before = h.detach() if truncate and taken and taken % truncate == 0 else h
        stack[t] = h = mix(torch.cat([x[t], before])).tanh()
        taken += 1
        if until and until(h, before):
            break
    return h, torch.stack(stack), taken


def slope(y, x):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y.sum(), x, create_graph=True, materialize_grads=True)[0]


def mixer():
    return nn.Linear(C + H, H)


READ = "sum(rnn.h) + arange(5) @ rnn[:, 0] / 4 + rnn.steps / 8"


def read(h, stack, steps):
    return h.sum() + torch.arange(5.0) @ stack[:, 0] / 4 + steps / 8


@case({"rnn": cell(), "out": READ}, rnn__mix=mixer())
def whole(net, row):
    return read(*run_cell(net.rnn.mix, row["x"], range(T)))


@case({"rnn": cell(lengths="n"), "out": READ}, rnn__mix=mixer())
def ragged(net, row):
    return read(*run_cell(net.rnn.mix, row["x"], range(row["n"])))


@case({"rnn": cell(lengths="n", reverse=True, truncate=2), "out": READ}, rnn__mix=mixer())
def reversed_and_truncated(net, row):
    return read(*run_cell(net.rnn.mix, row["x"], reversed(range(row["n"])), truncate=2))


@case({"rnn": cell(until="new[0] > h[1]"), "out": READ}, rnn__mix=mixer())
def early_ending(net, row):
    return read(*run_cell(net.rnn.mix, row["x"], range(T), until=lambda new, h: new[0] > h[1]))


@case({"rnn": cell(until="new[1] > 0.5", lengths="n", reverse=True), "out": READ}, rnn__mix=mixer())
def early_ending_ragged_and_reversed(net, row):
    order = reversed(range(row["n"]))
    return read(*run_cell(net.rnn.mix, row["x"], order, until=lambda new, h: new[1] > 0.5))


@case(
    {
        "outer": dense(H, "v", "tanh"),
        "rnn": {
            "type": "loop",
            "over": {"p_t": "p", "word": "text"},
            "lengths": "n",
            "state": {
                "a": {"init": "outer", "next": "b + new"},
                "b": {"size": H, "init": 1, "next": "a / 2"},
                "count": {"next": "count + 1"},
            },
            "body": {
                "embed": {"type": "embedding", "from": "word", "units": H},
                "mix": dense(H, "log(p_t) * a + embed"),
                "norm": {"type": "layer_norm"},
                "new": "tanh(norm) * outer * sqrt(p_t * (1 + outer**2)) / (n - count)",
            },
        },
        "out": "mean(rnn.a * rnn.b) + mean(rnn.mix) + rnn.count / 8",
    },
    outer=nn.Linear(H, H),
    rnn__embed=nn.Embedding(4, H),
    rnn__mix=nn.Linear(H, H),
    rnn__norm=nn.LayerNorm(H),
)
def several_states_and_padding_that_would_be_nan(net, row):
    a = outer = net.outer(row["v"]).tanh()
    b, mixed, n = torch.ones(H), 0, row["n"]
    for t in range(n):
        mix = net.rnn.mix(row["p"][t].log() * a + net.rnn.embed(row["text"][t]))
        new = net.rnn.norm(mix).tanh() * outer * (row["p"][t] * (1 + outer**2)).sqrt() / (n - t)
        a, b, mixed = b + new, a / 2, mixed + mix.sum()
    return (a * b).mean() + mixed / (T * H) + n / 8


@case(
    {
        "rnn": {
            "type": "loop",
            "over": {"x_t": "x", "count": "counts"},
            "lengths": "n",
            "state": {"h": {"init": "v", "next": "inner.g"}},
            "body": {
                "inner": {
                    "type": "loop",
                    "over": {"entry": "x_t"},
                    "lengths": "count",
                    "reverse": True,
                    "state": {"g": {"init": "h", "next": "mix"}},
                    "body": {"mix": dense(H, "concat(g * entry, h)", "tanh")},
                }
            },
        },
        "out": "sum(rnn.h) + sum(rnn.inner[:, 0]) / 4 + sum(rnn.inner.steps) / 8",
    },
    rnn__inner__mix=nn.Linear(2 * H, H),
)
def nested(net, row):
    h, total = row["v"], 0
    for t in range(row["n"]):
        g = h
        for k in reversed(range(int(row["counts"][t]))):
            g = net.rnn.inner.mix(torch.cat([g * row["x"][t, k], h])).tanh()
            total = total + (k == 0) * g.sum() / 4 + 1 / 8
        h = g
    return h.sum() + total


def switch(source, **cases):
    listed = {name: {"when": when, "body": body} for name, (when, body) in cases.items()}
    del listed[list(cases)[-1]]["when"]
    return {"type": "switch", "from": source, "cases": listed}


ROUTE = switch(
    "h",
    never=("x_t[0] > 100", {"a": dense(H), "b": "log(-abs(a))"}),
    root=("x_t[0] > 0", {"a": dense(H, "input * sqrt(x_t[0])"), "b": "tanh(a)"}),
    other=(None, {"a": dense(H, "concat(x_t, input)", "sin")}),
)
ROUTED = cell(state={"h": {"init": "v", "next": "route"}}, body={"route": ROUTE}, lengths="n")


def route_modules():
    return {
        "rnn__route__never__a": nn.Linear(H, H),
        "rnn__route__root__a": nn.Linear(H, H),
        "rnn__route__other__a": mixer(),
    }


def run_route(net, row):
    h, roots = row["v"], 0
    for x_t in row["x"][: row["n"]]:
        if x_t[0] > 0:
            a = net.rnn.route.root.a(h * x_t[0].sqrt())
            h, roots = a.tanh(), roots + a.sum()
        else:
            h = net.rnn.route.other.a(torch.cat([x_t, h])).sin()
    return h.sum() + roots / 4


ROUTE_OUT = "sum(rnn.h) + sum(rnn.route.root.a) / 4"


@case({"rnn": ROUTED, "out": ROUTE_OUT}, **route_modules())
def switch_in_a_loop(net, row):
    return run_route(net, row)


@case(
    {
        "pick": switch(
            "v",
            long=("n > 2", {"rnn": cell(lengths="n"), "sum": "sum(rnn.h * input)"}),
            short=(
                None,
                {
                    "again": switch(
                        "input",
                        up=("input[0] > 0", {"a": dense(1)}),
                        down=(None, {"a": "[0.5]"}),
                    ),
                    "sum": "again[0]",
                },
            ),
        ),
        "out": "pick",
    },
    pick__long__rnn__mix=mixer(),
    pick__short__again__up__a=nn.Linear(H, 1),
)
def loop_and_switch_in_a_switch(net, row):
    if row["n"] > 2:
        return run_cell(net.pick.long.rnn.mix, row["x"], range(row["n"]))[0] @ row["v"]
    return net.pick.short.again.up.a(row["v"])[0] if row["v"][0] > 0 else torch.tensor(0.5)


@case(
    {"tower": {"type": "reader", "from": ["v", "x", "n"], "repeat": 2}, "out": "sum(tower)"},
    blocks={
        "step": {"inputs": ["a", "b"], "body": {"mix": dense(H, "concat(a, b)", "tanh")}},
        "reader": {
            "inputs": ["start", "x", "n"],
            "body": {
                "rnn": cell(
                    lengths="n",
                    state={"h": {"init": "start", "next": "new"}},
                    body={"new": {"type": "step", "from": ["x_t", "h"]}},
                ),
                "last": "rnn.h",
            },
        },
    },
    tower__0__rnn__new__mix=mixer(),
    tower__1__rnn__new__mix=mixer(),
)
def blocks_around_and_inside(net, row):
    h = row["v"]
    for reader in net.tower.children():
        h = run_cell(reader.rnn.new.mix, row["x"], range(row["n"]), h)[0]
    return h.sum()


@case(
    {
        "rnn": cell(lengths="n"),
        "again": {
            "use": "rnn",
            "over": {"x_t": "2 * x[:3]"},
            "lengths": "minimum(n, 2)",
            "state": {"h": {"init": "rnn.h"}},
        },
        "first": {"use": "rnn", "steps": 1, "lengths": None},
        "once": {"use": "rnn.mix", "from": "concat(x[0], again.h)"},
        "out": "sum(once) + sum(first)",
    },
    rnn__mix=mixer(),
)
def use_of_a_loop_and_of_its_layer(net, row):
    x, mix = row["x"], net.rnn.mix
    h = run_cell(mix, x, range(row["n"]))[0]
    h = run_cell(mix, 2 * x, range(min(row["n"], 2)), h)[0]
    return mix(torch.cat([x[0], h])).sum() + run_cell(mix, x, [0])[0].sum()


@case(
    {
        "taught": {
            "type": "loop",
            "over": {"word": "text"},
            "state": {"h": {"size": H, "next": "new"}},
            "body": {
                "embed": {"type": "embedding", "from": "word", "units": C},
                "new": dense(H, "concat(embed, h)", "tanh"),
                "logits": dense(4),
            },
        },
        "free": {
            "use": "taught",
            "steps": 7,
            "state": {
                "h": {"init": "taught.h"},
                "word": {"init": "text[-1]", "next": "argmax(logits)"},
            },
        },
        "out": "mean(taught) + mean(free) + free.word / 8",
    },
    taught__embed=nn.Embedding(4, C),
    taught__new=mixer(),
    taught__logits=nn.Linear(H, 4),
)
def free_running_after_teacher_forcing(net, row):
    h, total, word = torch.zeros(H), 0, row["text"][-1]
    for t in range(T + 7):
        embedded = net.taught.embed(row["text"][t] if t < T else word)
        h = net.taught.new(torch.cat([embedded, h])).tanh()
        logits = net.taught.logits(h)
        total = total + logits.mean() / (T if t < T else 7)
        word = word if t < T else logits.argmax()
    return total + word / 8


@case(
    {"rnn": cell(lengths="n", until="new[0] > 0.8"), "out": "sum(grad(rnn.h, x)**2)"},
    rnn__mix=mixer(),
)
def gradient_penalty(net, row):
    h = run_cell(net.rnn.mix, row["x"], range(row["n"]), until=lambda new, h: new[0] > 0.8)[0]
    return slope(h, row["x"]).square().sum()


@case(
    {"rnn": ROUTED, "end": ROUTE_OUT, "out": "grad(grad(end, v)[0], v)[1] + mean(grad(end, x))"},
    **route_modules(),
)
def second_derivative_through_a_switch_in_a_loop(net, row):
    end = run_route(net, row)
    return slope(slope(end, row["v"])[0], row["v"])[1] + slope(end, row["x"]).mean()


@case(
    {"rnn": ROUTED, "end": ROUTE_OUT, "out": "sum(grad(end, rnn.route.root.a.weight)**2) / 8"},
    **route_modules(),
)
def derivative_by_a_tensor(net, row):
    return slope(run_route(net, row), net.rnn.route.root.a.weight).square().sum() / 8


@case(
    {
        "fall": {
            "type": "loop",
            "steps": T,
            "lengths": "n",
            "state": {"z": {"init": "v", "next": "z - 0.5 * grad(energy, z)"}},
            "body": {"energy": dense(2, "z", "softplus")},
        },
        "out": "sum(fall.z)",
    },
    fall__energy=nn.Linear(H, 2),
)
def derivative_in_a_body(net, row):
    z = row["v"]
    for _ in range(row["n"]):
        z = z - 0.5 * slope(nn.functional.softplus(net.fall.energy(z)), z)
    return z.sum()


@case(
    {
        "first": switch(
            "v",
            up=("input[0] > 0", {"a": dense(H, None, "tanh")}),
            down=(None, {"a": dense(H, None, "sin")}),
        ),
        "out": switch(
            "first",
            long=("n > 2", {"a": "sum(grad(input, v)**2)"}),
            short=(None, {"a": "sum(input)"}),
        ),
        "rnn": {
            "type": "loop",
            "over": {"x_t": "x"},
            "lengths": "n",
            "body": {"a": "sum(grad(first * x_t[0], v))"},
        },
    },
    loss="(out + mean(rnn) - y)**2",
    first__up__a=nn.Linear(H, H),
    first__down__a=nn.Linear(H, H),
)
def derivative_in_a_body_through_an_earlier_switch(net, row):
    v = row["v"]
    first = net.first.up.a(v).tanh() if v[0] > 0 else net.first.down.a(v).sin()
    steps = sum(slope(first * x_t[0], v).sum() for x_t in row["x"][: row["n"]])
    return (slope(first, v).square().sum() if row["n"] > 2 else first.sum()) + steps / T


@case(
    {
        "rnn": cell(),
        "again": {
            "type": "loop",
            "over": {"p_t": "p"},
            "lengths": "n",
            "body": {"a": "sum(grad(rnn.h * log(p_t), x))"},
        },
        "out": "sum(again)",
    },
    rnn__mix=mixer(),
)
def derivative_in_a_ragged_body_through_an_earlier_loop(net, row):
    h = run_cell(net.rnn.mix, row["x"], range(T))[0]
    return slope(h * row["p"][: row["n"]].log().sum(), row["x"]).sum()


@case(
    {
        "left": {"type": "gru", "from": "x", "units": H, "lengths": "n", "repeat": 2},
        "rest": "5 - n",
        "right": {"use": "left", "from": "flip(x, 0)", "lengths": "rest"},
        "all": {"use": "left", "from": "x", "lengths": None},
        "out": "sum(left.last + 2 * right.last - all.last)",
    },
    left__0=nn.GRU(C, H),
    left__1=nn.GRU(H, H),
)
def stacked_gru_used_with_other_lengths(net, row):
    def last(x):
        first, second = net.left.children()
        return second(first(x)[0])[1].sum() if len(x) else 0

    x, n = row["x"], row["n"]
    return last(x[:n]) + 2 * last(x.flip(0)[: T - n]) - last(x)


def dice_loss(chances, rows):
    truth = one_hot(rows["kind"], 3)
    return (1 - 2 * (chances * truth).sum(0) / ((chances + truth).sum(0) + 1)).mean()


@case(
    {"rnn": cell(lengths="n"), "out": "softmax(rnn.h)"},
    loss="1 - 2 * sum_rows(out * one_hot(kind, 3)) / (sum_rows(out + one_hot(kind, 3)) + 1)",
    total=dice_loss,
    rnn__mix=mixer(),
)
def dice(net, row):
    return run_cell(net.rnn.mix, row["x"], range(row["n"]))[0].softmax(0)


@case(
    {"rnn": ROUTED, "gain": f"tanh({ROUTE_OUT}) * y"},
    loss="-mean_rows(gain) / sqrt(mean_rows(gain**2) - mean_rows(gain)**2)",
    total=lambda gain, rows: -gain.mean() / gain.std(correction=0),
    **route_modules(),
)
def sharpe(net, row):
    return run_route(net, row).tanh() * row["y"]


def cut_case(name, selector, cut):
    """`cut` names the values that enter the selected node."""

    def program(net, row):
        def passed(name, value):
            return value.detach() if name in cut else value

        outer = net.outer(row["v"]).tanh()
        x, h = passed("loop", row["x"] * outer[0]), passed("loop", outer)
        for x_t in x[: row["n"]]:
            mix = net.rnn.mix(passed("mix", torch.cat([x_t, h])))
            h = (mix + h * passed("loop", outer)).tanh()
        return h.sum() + outer.mean()

    program.__name__ = name
    loop = cell(
        over={"x_t": "x * outer[0]"},
        lengths="n",
        state={"h": {"init": "outer", "next": "new"}},
        body={"mix": dense(H, "concat(x_t, h)"), "new": "tanh(mix + h * outer)"},
    )
    model = {"outer": dense(H, "v", "tanh"), "rnn": loop, "out": "sum(rnn.h) + mean(outer)"}
    case(model, train={"stop_gradient": [selector]}, outer=nn.Linear(H, H), rnn__mix=mixer())(
        program
    )


cut_case("stop_gradient_on_a_loop", "rnn", ["loop"])
cut_case("stop_gradient_in_a_loop", "rnn.mix", ["mix"])


@case(
    {
        "outer": dense(H, "v", "tanh"),
        "pick": switch(
            "outer",
            up=("input[0] > 0", {"a": dense(H), "b": "a * input * outer"}),
            down=(None, {"a": "input"}),
        ),
        "out": "sum(pick) + mean(outer)",
    },
    train={"stop_gradient": ["pick"]},
    outer=nn.Linear(H, H),
    pick__up__a=nn.Linear(H, H),
)
def stop_gradient_on_a_switch(net, row):
    outer = net.outer(row["v"]).tanh()
    cut = outer.detach()
    return (net.pick.up.a(cut) * cut * cut if cut[0] > 0 else cut).sum() + outer.mean()


def recurrent_case(kind, module, *, is_ragged, penalised=False):
    both = is_ragged

    def program(net, row):
        n, width = row["n"] if is_ragged else T, H * (1 + both)
        stack, last = torch.zeros(T, width), torch.zeros(width)
        if n:
            steps, finals = net.layer(row["x"][:n])
            stack = torch.cat([steps, stack[n:]])
            last = (finals[0] if kind == "lstm" else finals).flatten()
        end = (stack.flatten() @ torch.arange(T * width).double().cos()) + last @ torch.arange(
            width
        ).sin()
        return slope(end, row["x"]).square().sum() if penalised else end

    ragged = "_ragged_both_ways" if is_ragged else ""
    program.__name__ = kind + ragged + ("_penalty" if penalised else "")
    width = H * (1 + both)
    layer = {"type": kind, "from": "x", "units": H}
    model = {
        "layer": layer | ({"lengths": "n", "bidirectional": True} if is_ragged else {}),
        "end": f"flatten(layer) @ cos(arange({T * width})) + layer.last @ sin(arange({width}))",
        "out": "sum(grad(end, x)**2)" if penalised else "end",
    }
    case(model, layer=module(C, H, bidirectional=both))(program)


for kind, module in {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}.items():
    recurrent_case(kind, module, is_ragged=False)
    recurrent_case(kind, module, is_ragged=True)
recurrent_case("gru", nn.GRU, is_ragged=True, penalised=True)


@case(
    {
        "rnn": {
            "type": "loop",
            "over": {"x_t": "x", "count": "counts"},
            "lengths": "n",
            "state": {"h": {"init": "v", "next": "h / 2 + words.last"}},
            "body": {
                "words": {"type": "gru", "from": "x_t[:, None] * h", "units": H, "lengths": "count"}
            },
        },
        "out": "sum(rnn.h)",
    },
    rnn__words=nn.GRU(H, H),
)
def gru_in_a_loop(net, row):
    h = row["v"]
    for x_t, count in zip(row["x"][: row["n"]], row["counts"].int(), strict=False):
        h = h / 2 + (net.rnn.words(x_t[:count, None] * h)[1][0] if count else 0)
    return h.sum()


if __name__ == "__main__":
    write_cases("control_flow", CASES)
