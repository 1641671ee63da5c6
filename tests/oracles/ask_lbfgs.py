"""This script stores the path of PyTorch's L-BFGS, with one iteration a step."""

from torch import optim

from tests.oracles.ask_training import DATA, FIELDS, Net, cross_entropy, squared_error
from tests.oracles.descent import descend
from tests.oracles.stored import write_cases


def case(*, batch=10, is_summed=False, weight_decay=0, **options):
    net = Net()

    def loss(rows):
        out = net(rows["x"])
        mean = squared_error(out, rows) + cross_entropy(out, rows)
        squares = sum(tensor.square().sum() for tensor in net.parameters())
        return mean, mean * (len(out) if is_summed else 1) + weight_decay / 2 * squares

    recipe = {
        "data": {"fields": FIELDS},
        "model": {
            "hidden": {"type": "dense", "units": 4, "activation": "tanh"},
            "out": {"type": "dense", "units": 4},
        },
        "outputs": {"y": "out[3]", "kind": "out[:3]"},
        "train": {
            "steps": 12,
            "batch": batch,
            "reduce": "sum" if is_summed else "mean",
            "optimizer": {"type": "lbfgs", "weight_decay": weight_decay, **options},
        },
    }
    optimizer = optim.LBFGS(
        net.parameters(), max_iter=1, max_eval=26, line_search_fn="strong_wolfe", **options
    )
    return descend(recipe, net, DATA, loss, optimizer)


if __name__ == "__main__":
    cases = {
        "plain": case(),
        "short_history": case(history_size=3),
        "first_trial_too_short": case(lr=1e-3),
        "first_trial_too_long": case(lr=30),
        "summed_with_decay": case(is_summed=True, weight_decay=0.5),
        "small_batches": case(batch=6, weight_decay=0.1),
    }
    write_cases("lbfgs", cases)
