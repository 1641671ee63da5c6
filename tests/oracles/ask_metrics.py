"""This script stores scikit-learn's scores of predictions that are a column of the data."""

import numpy as np
from sklearn import metrics

from tests.oracles.stored import Case, write_cases

ROWS = 1100  # more than are evaluated at once


def case(field, guess, y, scores, **options):
    fields = {"guess": {"type": "number"}, "y": field}
    recipe = {
        "data": {"train": "data.npz", "valid": "data.npz", "fields": fields, **options},
        "model": {"same": "guess"},
        "outputs": {"y": "same"},
    }
    return Case(recipe, scores, {"guess": guess, "y": y})


def category(random, classes, seen):
    y = random.integers(seen, size=ROWS).astype(np.int8)
    logits = (random.normal(size=(ROWS, classes)) + np.eye(classes)[y]).round().astype(np.int8)
    logits[:, seen + 1 :] = -9  # one class is only predicted, and the rest never occur
    scores = {
        "y.accuracy": metrics.accuracy_score(y, logits.argmax(1)),
        "y.f1": metrics.f1_score(y, logits.argmax(1), average="macro"),
    }
    if classes == 2:
        scores["y.auc"] = metrics.roc_auc_score(y, logits[:, 1] - logits[:, 0])
    return case({"type": "category", "classes": classes}, logits.astype(np.float16), y, scores)


def number(random, shape, normalize, *, blanks=False):
    guess = random.normal(size=(ROWS, *shape)).astype(np.float16)
    y = (1000 + 50 * (guess + random.normal(size=guess.shape))).astype(np.float16)
    if blanks:
        y[::3] = np.nan
    known = ~np.isnan(y.reshape(ROWS, -1)[:, 0])
    actual, predicted = y[known].astype(float), guess[known].astype(float)
    if normalize == "standard":
        predicted = predicted * actual.std(0) + actual.mean(0)
    else:
        predicted = predicted * np.ptp(actual, 0) + actual.min(0)
    scores = {
        "y.rmse": metrics.mean_squared_error(actual, predicted) ** 0.5,
        "y.mae": metrics.mean_absolute_error(actual, predicted),
        "y.r2": metrics.r2_score(actual, predicted, multioutput="variance_weighted"),
    }
    options = {"blanks": "mask"} if blanks else {}
    return case({"type": "number", "normalize": normalize}, guess, y, scores, **options)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    cases = {
        "two_classes-ties": category(random, 2, 2),
        "absent_classes": category(random, 5, 3),
        "standard": number(random, (), "standard"),
        "minmax-vector": number(random, (2,), "minmax"),
        "blanks": number(random, (), "standard", blanks=True),
    }
    write_cases("metrics", cases)
