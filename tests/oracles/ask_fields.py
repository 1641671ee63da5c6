"""This script trains on masks, labels, lists and tags with PyTorch, and scores the results.

It needs torch, scikit-learn and seqeval. A case's rows are in its answers, as lists of any length.
"""

import numpy as np
import torch
from seqeval import metrics as entities
from sklearn import metrics
from torch import nn, optim
from torch.nn import functional

from tests.oracles.descent import as_tensors, descend, halves, scramble
from tests.oracles.stored import write_cases

ROWS, LR = 10, 0.3
TRAIN = {"steps": 6, "batch": 4, "optimizer": {"type": "sgd", "lr": LR}}


class Net(nn.Module):
    def __init__(self, **layers):
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)
        scramble(self, np.random.default_rng(1))


def case(fields, model, net, data, loss, scores, rows=None):
    """`data` has padded arrays for PyTorch, and `rows` the cells that nncli gets in their place."""
    recipe = {"data": {"fields": fields}, "model": model, "outputs": {"y": "out"}, "train": TRAIN}
    found = descend(recipe, net, data, loss, optim.SGD(net.parameters(), LR))
    with torch.no_grad():
        found.answers["scores"] = {f"y.{k}": float(x) for k, x in scores(as_tensors(data)).items()}
    if rows:
        found.answers["rows"], found.data = rows, {}
    return found


def class_scores(actual, predicted):
    return {
        "accuracy": metrics.accuracy_score(actual, predicted),
        "f1": metrics.f1_score(actual, predicted, average="macro"),
    }


def mask(random):
    """The masks are larger than their pictures, and have 255 where they are ignored."""
    stored = random.choice([0, 1, 3, 255], (ROWS, 10, 15)).astype(np.uint8)
    x, net = abs(halves(random, ROWS, 4, 6, 1)).clip(0, 1), Net(out=nn.Conv2d(1, 3, 3, padding=1))

    def both(rows):
        ids = functional.interpolate(rows["y"][:, None], (4, 6), mode="nearest-exact")[:, 0].long()
        return net.out(rows["x"].permute(0, 3, 1, 2)), torch.where(ids == 3, 2, ids)

    def scores(rows):
        logits, ids = both(rows)
        pair = ids[ids != 255], logits.argmax(1)[ids != 255]
        each = metrics.jaccard_score(*pair, average=None)
        mean = {"iou": metrics.jaccard_score(*pair, average="macro")}
        return (
            class_scores(*pair) | mean | dict(zip(["iou_0", "iou_1", "iou_3"], each, strict=True))
        )

    return case(
        {"x": {"type": "image"}, "y": {"type": "mask"}},
        {"out": {"type": "conv", "filters": 3, "kernel": 3, "padding": 1}},
        net,
        {"x": x, "y": stored},
        lambda rows: functional.cross_entropy(*both(rows), ignore_index=255),
        scores,
    )


def labels(random):
    names, flags = np.array(["a", "b c", "d", "e"]), random.random((ROWS, 4)) < 0.4
    given, net = random.random((ROWS, 4)) < 0.5, Net(out=nn.Linear(4, 4))

    def scores(rows):
        pair = flags, (net.out(rows["x"]) > 0).numpy()
        return class_scores(*pair) | {"micro_f1": metrics.f1_score(*pair, average="micro")}

    return case(
        {"x": {"type": "labels"}, "y": {"type": "labels"}},
        {"out": {"type": "dense", "units": 4}},
        net,
        {"x": given * 1.0, "y": flags * 1.0},
        lambda rows: functional.binary_cross_entropy_with_logits(net.out(rows["x"]), rows["y"]),
        scores,
        {"x": [names[x].tolist() for x in given], "y": ["; ".join(names[x]) for x in flags]},
    )


def ragged(array, lengths):
    return [row[:length].tolist() for row, length in zip(array, lengths, strict=True)]


def number_lists(random):
    """A GRU reads lists of pairs, and predicts a number for each pair."""
    lengths = np.array([3, 5, 1, 2, 5, 4, 1, 3, 2, 4])
    x, y = (10 + 3 * halves(random, ROWS, 5, *shape).astype(float) for shape in [(2,), ()])
    real = np.arange(5) < lengths[:, None]
    scaled = {
        k: (own - own[real].mean(0)) / own[real].std(0) for k, own in {"x": x, "y": y}.items()
    }
    net = Net(memory=nn.GRU(2, 3, batch_first=True, bidirectional=True), last=nn.Linear(6, 1))

    def both(rows):
        packed = nn.utils.rnn.pack_padded_sequence(rows["x"], rows["lengths"], True, False)
        states, _ = nn.utils.rnn.pad_packed_sequence(net.memory(packed)[0], True, total_length=5)
        return net.last(states)[..., 0][rows["real"]], rows["y"][rows["real"]]

    def scores(rows):
        pair = y[real], both(rows)[0].numpy() * y[real].std() + y[real].mean()
        return {
            "rmse": metrics.root_mean_squared_error(*pair),
            "mae": metrics.mean_absolute_error(*pair),
            "r2": metrics.r2_score(*pair),
        }

    field = {"type": "number", "normalize": "standard"}
    return case(
        {"x": field | {"length": 7}, "y": field | {"aligned_with": "x"}},
        {
            "memory": {"type": "gru", "units": 3, "bidirectional": True, "lengths": "x.length"},
            "last": {"type": "dense", "units": 1},
            "out": "last",
        },
        net,
        scaled | {"lengths": lengths, "real": real},
        lambda rows: functional.mse_loss(*both(rows)),
        scores,
        {"x": ragged(x, lengths), "y": ragged(y, lengths)},
    )


def tags(random, names):
    """The pieces of a word are its letters. All but the first have PyTorch's ignored -100."""
    count, letters, most = 60, " abcdefg", 30
    words = [
        ["".join(random.choice([*letters[1:]], random.integers(1, 3))) for _ in range(length)]
        for length in random.integers(1, 9, count)
    ]
    texts = list(map(" ".join, words))
    vocabulary = sorted(letters, key=lambda letter: (-"".join(texts).count(letter), letter))
    x, y = np.zeros((count, most), int), np.full((count, most), -100)
    for row, text in enumerate(texts):
        x[row, : len(text)] = [vocabulary.index(letter) + 2 for letter in text]
        for at in [0, *(at + 1 for at, letter in enumerate(text) if letter == " ")]:
            y[row, at] = (x[row, at] if random.random() < 0.7 else random.integers(9)) % len(names)
    net = Net(out=nn.Embedding(len(letters) + 2, len(names)))

    def named(indices):
        return [[names[at] for at in row[own >= 0]] for row, own in zip(indices, y, strict=True)]

    def scores(rows):
        predicted = net.out(rows["x"]).argmax(-1).numpy()
        found = entities.f1_score(named(y), named(predicted))
        assert 0 < found < 1
        return class_scores(y[y >= 0], predicted[y >= 0]) | {"entity_f1": found}

    def loss(rows):
        return functional.cross_entropy(net.out(rows["x"]).transpose(1, 2), rows["y"])

    target = {"type": "category", "aligned_with": "x", "classes": names}
    return case(
        {"x": {"type": "tokens", "unit": "char"}, "y": target},
        {"out": {"type": "embedding", "units": len(names)}},
        net,
        {"x": x, "y": y},
        loss,
        scores,
        {"x": words, "y": list(map(" ".join, named(y)))},
    )


if __name__ == "__main__":
    random = np.random.default_rng(0)
    cases = {
        "mask": mask(random),
        "labels": labels(random),
        "number_lists": number_lists(random),
        "tags": tags(random, ["O", "B-PER", "I-PER", "B-NEW-YORK", "I-NEW-YORK"]),
        "tags_with_ends": tags(random, ["O", "B-X", "I-X", "E-X", "S-X", "I-Y", "E-Y"]),
    }
    write_cases("fields", cases)
