"""This module reports on a target: a confusion matrix or scatter plot, and the worst rows.

`TargetResult` computes the predictions and a baseline within a time budget, on a random sample if
the split does not fit it. `target_section` draws them.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from nncli.data.encoders import (
    Encoder,
    IndexEncoder,
    LanguageEncoder,
    MaskEncoder,
    MultiLabelEncoder,
    NumberEncoder,
    TokenizerEncoder,
    TokensEncoder,
)
from nncli.data.rows import Rows
from nncli.engine.cost_model import Work, time_estimator
from nncli.engine.program import Engine
from nncli.export.report import markup
from nncli.export.report.axes import Axes, AxisScale
from nncli.export.report.calibration_curve import calibration_curve
from nncli.export.report.markup import clipped, label, note, svg, table, tag, text
from nncli.export.report.mask_pictures import mask_pictures
from nncli.export.report.trained_run import TrainedRun
from nncli.inference.metrics import (
    FAILED,
    CategoryAccumulator,
    NumberAccumulator,
    new_accumulator,
    observed_values,
)
from nncli.inference.saved_model import SavedModel
from nncli.ir import composites, ops
from nncli.ir.graph import Graph
from nncli.ir.types import FLOAT, Array, using
from nncli.model.objective.targets import Target
from nncli.recipe.field_spec import ListSpec, MultiLabelSpec, predicts_next
from nncli.runtime.runner import Feeds, Runner, Runtime, chunk_rows

Pairs = Counter[tuple[int, int]]
"""How often each actual class was predicted as each class."""

_MAX_CLASSES = 100
_MAX_WITH_COUNTS = 24  # classes; with more, a cell is too small for its count
_LONGEST_LABEL = 30
_MAX_CONFUSIONS = 10
_MAX_POINTS = 2000
_MAX_PLOTS = 6
_MAX_ELEMENTS = 500_000
_FEWEST_ROWS = 4  # however long a large model takes for them
_WORST = 10


class TargetResult:
    """A `TargetResult` evaluates the target `name`, for about `seconds`.

    `actual`, `predicted`, `known` and `losses` are `[rows, elements]`, for the rows in `sampled`,
    out of `total`. The first two hold class indices, or values in the column's own units. `guess`
    is the baseline's answer for every row, and `baseline` has its scores on `baseline_rows` rows.
    """

    def __init__(self, run: TrainedRun, name: str, seconds: float) -> None:
        plan, share = run.plan, seconds / len(run.parts)
        target, encoder = plan.model.objective.targets[name], plan.encoders[name]
        self._plan, self.name, self.columns, self.split = plan, name, encoder.columns, run.split
        self.labels = (
            encoder.labels if isinstance(encoder, IndexEncoder | MultiLabelEncoder) else None
        )
        self.is_multi_label = isinstance(encoder, MultiLabelEncoder)
        self.is_language = isinstance(encoder, LanguageEncoder)
        if isinstance(encoder, LanguageEncoder):  # the logits may be wider than the vocabulary
            unused = range(len(encoder.labels), target.prediction.shape[-1])
            self.labels = (*encoder.labels, *(f"<{index}>" for index in unused))
        self.total = sum(len(rows) for _, rows in run.parts)
        self.sampled: list[tuple[Rows, int]] = []
        train_rows = plan.stages[-1].splits["train"]
        _, train = _sample(run.parts[0][0].saved, name, train_rows, run.engine, seconds / 4, False)
        truths, outcomes = [], []
        for predictor, rows in run.parts:
            truths.append(_sample(predictor.saved, name, rows, run.engine, share / 4, False)[1])
            indices, outcome = _sample(predictor.saved, name, rows, run.engine, share, True)
            self.sampled += [(rows, index) for index in indices.tolist()]
            outcomes.append(outcome)
        scored, found = (
            {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            for parts in (truths, outcomes)
        )
        self.guess, self.baseline = _baseline(target, encoder, train, scored)
        self.baseline_rows = len(scored["actual"])
        self.actual, self.predicted = found["actual"], found["predicted"]
        self.losses, self.known = found["loss"], found["known"]
        self.confidence = found.get("confidence")
        """For classes, the probability of the predicted one."""
        if target.spec.classes:  # NaN logits give no class
            self.known &= self.predicted != FAILED

    def worst(self) -> tuple[Array, Array]:
        """Return the worst rows, as indices into `sampled`, and the worst element of each."""
        losses = np.where(self.known, np.nan_to_num(self.losses, nan=np.inf), -np.inf)
        rows = np.argsort(-losses.max(1), kind="stable")[:_WORST]
        rows = rows[self.known[rows].any(1)]
        return rows, losses[rows].argmax(1)

    def pictures(self) -> list[Element]:
        """Return some rows as pictures, if the target is a mask."""
        if not isinstance(encoder := self._plan.encoders[self.name], MaskEncoder):
            return []
        name = encoder.aligned_with
        picture = self._plan.encoders[name].spec(name) if name else None
        masks = self.actual, self.predicted, self.known
        return list(mask_pictures(encoder, picture, self.sampled, masks, self.losses))

    def text(self, rows: Rows, row: int, element: int) -> str:
        """Return a row's text, if it has one. A language model's is what leads up to `element`."""
        for name, encoder in self._plan.encoders.items():
            value = self._plan.model.fields[name].value
            if isinstance(encoder, TokensEncoder) and value and len(value.shape) == 1:
                rows.gather(name, np.array([row]), tokens := value.type.zeros(1))
                separator = "" if encoder.unit == "char" else " "
                return separator.join(encoder.labels[token] for token in tokens[0] if token)
            if isinstance(encoder, TokenizerEncoder) and value and len(value.shape) == 1:
                rows.gather(name, np.array([row]), tokens := value.type.zeros(1))
                rows.gather(f"{name}.length", np.array([row]), length := np.zeros(1, np.int64))
                if not self.is_language:
                    return encoder.tokenizer.decode(tokens[0, : length[0]].tolist())
                return encoder.tokenizer.decode(tokens[0, : element + 1].tolist())[-100:]
        return ""


def _sample(
    saved: SavedModel, name: str, rows: Rows, engine: Engine, seconds: float, predicts: bool
) -> tuple[Array, dict[str, Array]]:
    """Return as many random rows as time allows, and their values of the target `name`."""
    target, runtime = (
        saved.model.objective.targets[name],
        Runtime(engine, saved.weights, saved.recipe.seed),
    )
    with using(FLOAT, saved.model.dtype):
        known = target.known or ops.truth(ops.full(target.actual.type, 1))
        wanted = {"actual": target.actual, "known": known}
        if predicts:
            wanted |= {"predicted": observed_values(target)["predicted"], "loss": target.losses}
        is_one_class = target.spec.classes and not isinstance(target.spec, MultiLabelSpec)
        if predicts and is_one_class and not predicts_next(target.spec):
            wanted["confidence"] = ops.reduce_max(composites.softmax(target.prediction), -1)
        values = [ops.for_each_row(value) for value in wanted.values()]
    count = min(len(rows), -(-_MAX_ELEMENTS // values[0].type.size))
    order = np.random.default_rng(0).choice(len(rows), count, replace=False)
    size = chunk_rows(values, count, runtime.engine.name)
    if (needed := time_estimator(Work(Graph.of(values), size, 1))(size)) > seconds:
        size = min(size, max(_FEWEST_ROWS, int(size * seconds / needed)))
    runner, parts = Runner(values, Feeds(runtime, size)), []
    deadline = time.perf_counter() + seconds
    for first in range(0, count, size):
        runner.run(rows, indices := np.sort(order[first : first + size]))
        parts.append([indices, *(result[: len(indices)].copy() for result in runner.results)])
        if time.perf_counter() > deadline:
            break
    sampled, *arrays = map(np.concatenate, zip(*parts, strict=True))
    found = dict(zip(wanted, arrays, strict=True))
    if isinstance(encoder := saved.encoders[name], NumberEncoder):
        found |= {
            x: encoder.inverse_transform(found[x]) for x in ("actual", "predicted") if x in found
        }
    return sampled, {key: array.reshape(len(sampled), -1) for key, array in found.items()}


def _baseline(
    target: Target, encoder: Encoder, train: Mapping[str, Array], scored: Mapping[str, Array]
) -> tuple[Array, dict[str, float]]:
    """Return the training rows' most frequent class or their mean, and the scores of that guess."""
    actual, known = train["actual"], train["known"]
    accumulator: CategoryAccumulator | NumberAccumulator
    if classes := target.spec.classes:
        if isinstance(target.spec, MultiLabelSpec):
            guess = (actual * known).reshape(-1, classes).sum(0).argmax(0, keepdims=True)
            answer = np.arange(actual.shape[1]) % classes == guess
        else:
            guess = answer = np.bincount(actual[known], minlength=1).argmax(0, keepdims=True)
        own = new_accumulator(target.spec, encoder)
        accumulator = own if isinstance(own, CategoryAccumulator) else CategoryAccumulator(classes)
    else:
        accumulator = NumberAccumulator(spec=target.spec)
        if isinstance(target.spec, ListSpec):
            width = target.actual.type.size // target.actual.shape[0]
            actual, known = actual.reshape(-1, width), known.reshape(-1, width)
        guess = np.asarray(actual.sum(0, float, where=known) / np.maximum(known.sum(0), 1))
        answer = np.resize(guess, scored["actual"].shape[1])
    guesses = np.broadcast_to(answer, scored["actual"].shape)
    accumulator.add(scored["actual"], guesses, known=scored["known"])
    scores = accumulator.result() | {"auc": 0.5}
    return guess, {name: score for name, score in scores.items() if name in target.metrics}


def target_section(result: TargetResult) -> Iterator[Element]:
    yield tag("h2", f"Predictions of {result.name}")
    rows, total = len(result.actual), result.total
    which = f"All {total:,}" if rows == total else f"A random {rows:,} of the {total:,}"
    scope = f"{which} rows of the {result.split} split."
    if result.split == "train":
        scope += " No rows were held out, so this flatters the model."
    yield note(scope)
    if result.is_language and result.known.any():
        yield tag("h3", "The most surprising tokens")
        yield _worst_rows(result)
    elif result.known.any() and result.labels and (pictures := result.pictures()):
        yield from pictures
        yield tag("h3", "Pixels")
        yield from _classes(result, result.labels)
    elif result.known.any() and result.labels and result.is_multi_label:
        yield from _label_scores(result, result.labels)
        yield tag("h3", "The worst rows")
        yield _worst_rows(result)
    elif result.known.any():
        yield from _classes(result, result.labels) if result.labels else _numbers(result)
        if result.labels and result.confidence is not None:
            known = result.known & np.isfinite(result.confidence)
            own = (x[known] for x in (result.actual, result.predicted, result.confidence))
            yield from calibration_curve(result.labels, *own)
        yield tag("h3", "The worst rows")
        yield _worst_rows(result)


def _classes(result: TargetResult, labels: Sequence[str]) -> Iterator[Element]:
    """Yield the confusion matrix, and a table of the commonest confusions if it is large."""
    codes = np.sort((result.actual * len(labels) + result.predicted)[result.known]).tolist()
    pairs = Counter({divmod(code, len(labels)): n for code, n in Counter(codes).items()})
    totals = np.bincount(result.actual[result.known], minlength=len(labels)).tolist()
    shown = {each for pair in pairs for each in pair}
    if len(shown) > _MAX_CLASSES:
        shown = set(sorted(shown, key=lambda each: (-totals[each], each))[:_MAX_CLASSES])
        yield note(f"The matrix shows the {_MAX_CLASSES} most frequent classes.")
    yield _matrix(pairs, totals, {each: label(labels[each]) for each in sorted(shown)})
    yield note("Colour is a cell's share of its actual class: blue is right, and red is wrong.")
    wrong = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    if wrong and len(shown) > _MAX_WITH_COUNTS:
        yield tag("h3", "The commonest confusions")
        rows = (
            [label(labels[actual]), label(labels[guess]), f"{n:,}", f"{n / totals[actual]:.0%}"]
            for (actual, guess), n in wrong[:_MAX_CONFUSIONS]
        )
        yield table(["actual", "predicted"], ["times", "of the class"], rows)


def _label_scores(result: TargetResult, labels: Sequence[str]) -> Iterator[Element]:
    """Yield a table of each label's precision, recall and F1, the most frequent first."""
    true, found = (
        ((x > 0) & result.known).reshape(-1, len(labels)) for x in (result.actual, result.predicted)
    )
    hits, actual, predicted = (flags.sum(0) for flags in (true & found, true, found))
    with np.errstate(invalid="ignore"):
        scores = np.stack([hits / predicted, hits / actual, 2 * hits / (actual + predicted)], 1)
    rows = (
        [label(labels[at]), f"{actual[at]:,}", *map(markup.format_number, scores[at].tolist())]
        for at in np.argsort(-actual, kind="stable")[:_MAX_CLASSES]
    )
    yield table(["label"], ["rows", "precision", "recall", "f1"], rows)
    if len(labels) > _MAX_CLASSES:
        yield note(f"The table shows the {_MAX_CLASSES} most frequent labels.")


def _matrix(pairs: Pairs, totals: Sequence[int], names: dict[int, str]) -> Element:
    """Draw the confusion matrix of the classes in `names`. `totals` counts each actual class."""
    has_counts = len(names) <= _MAX_WITH_COUNTS
    cell = min(48, 820 // len(names)) if has_counts else min(20, max(10, 820 // len(names)))
    font = min(12, cell - 1)
    longest = 0.6 * font * min(_LONGEST_LABEL, max(map(len, names.values())))
    is_rotated = longest > cell
    left, top, side = longest + 32, (longest if is_rotated else font) + 32, cell * len(names)
    offsets = {each: index * cell for index, each in enumerate(names)}
    parts = [tag("rect", x=left, y=top, width=side, height=side, class_="frame")]
    for each, name in names.items():
        middle = offsets[each] + cell / 2
        parts.append(clipped(left - 6, top + middle + font / 3, name, _LONGEST_LABEL, "end"))
        if is_rotated:
            rotation = f"translate({left + middle + font / 3:.1f} {top - 6:.1f}) rotate(-90)"
            parts.append(clipped(0, 0, name, _LONGEST_LABEL, "start", transform=rotation))
        else:
            parts.append(text(left + middle, top - 6, name, "middle"))
    for (actual, guess), count in pairs.items():
        if actual in names and guess in names:
            x, y = left + offsets[guess], top + offsets[actual]
            tip = tag("title", f"{names[actual]} as {names[guess]}: {count:,}")
            kind = "right" if actual == guess else "wrong"
            shade = 0.12 + 0.63 * math.sqrt(count / totals[actual])
            box = {"x": x, "y": y, "width": cell, "height": cell}
            parts.append(tag("rect", tip, class_=kind, fill_opacity=shade, **box))
            if has_counts:
                centre = x + cell / 2, y + cell / 2 + 4
                parts.append(text(*centre, str(count), "middle", class_="in"))
    rotation = f"translate(13 {top + side / 2:.1f}) rotate(-90)"
    parts.append(text(0, 0, "actual", "middle", transform=rotation, class_="heading"))
    parts.append(text(left + side / 2, 13, "predicted", "middle", class_="heading"))
    body = tag("g", *parts, font_size=font)
    return svg(left + side + 8, top + side + 2, "confusion matrix", body)


def _numbers(result: TargetResult) -> Iterator[Element]:
    """Yield plots of predicted against actual: one for each column, as their units differ."""
    elements = {result.name: slice(None)}
    if len(result.columns) == result.actual.shape[1] <= _MAX_PLOTS:
        elements = {name: slice(at, at + 1) for at, name in enumerate(result.columns)}
    usable = result.known & np.isfinite(result.predicted)
    plots = (
        _scatter(name, *(each[:, at][usable[:, at]] for each in (result.actual, result.predicted)))
        for name, at in elements.items()
        if usable[:, at].any()
    )
    yield tag("div", *plots, class_="charts")
    thinned = f" A plot shows {_MAX_POINTS:,} points at most." if usable.sum() > _MAX_POINTS else ""
    yield note(f"An exact prediction lies on the line.{thinned}")


def _scatter(name: str, actual: Array, predicted: Array) -> Element:
    """Draw a random sample of the points, and the line of exact predictions."""
    picked = np.random.default_rng(0).permutation(len(actual))[:_MAX_POINTS]
    xs, ys = actual[picked].tolist(), predicted[picked].tolist()
    scale = AxisScale.around(xs + ys)
    axes = Axes(scale, scale, 440, 420)
    ends = axes.points([(scale.low, scale.low), (scale.high, scale.high)])
    dots = (
        tag("circle", cx=round(axes.x(x), 1), cy=round(axes.y(y), 1), r=2.5)
        for x, y in zip(xs, ys, strict=True)
    )
    line = tag("path", d="M" + "L".join(ends), class_="kept")
    return axes.draw(f"predicted {name}", "actual", line, tag("g", *dots, class_="points"))


def _worst_rows(result: TargetResult) -> Element:
    """Tabulate the element with the largest loss in each of the worst rows."""
    rows, elements = worst = result.worst()
    actual, predicted = result.actual[worst], result.predicted[worst]
    located = [result.sampled[row] for row in rows]
    words = {"row": [part.describe(index) for part, index in located]}
    if any(texts := list(map(result.text, *zip(*located, strict=True), elements))):
        words["text, as read"] = [markup.shortened(label(each), 120) for each in texts]
    labels = ("no", "yes") if result.is_multi_label else result.labels
    if result.labels and result.is_multi_label:
        words["label"] = [label(result.labels[at % len(result.labels)]) for at in elements]
    elif (width := result.actual.shape[1]) > 1:
        names = result.columns if len(result.columns) == width else range(width)
        words["element"] = [str(names[element]) for element in elements]
    if labels:
        words["actual"] = [label(labels[int(index)]) for index in actual]
        words["predicted"] = [label(labels[index]) for index in predicted]
        figures = {"probability of actual": np.exp(-result.losses[worst], dtype=float)}
    else:
        error = np.subtract(predicted, actual, dtype=float)
        figures = {"actual": actual, "predicted": predicted, "error": error}
    numbers = (map(markup.format_number, each.tolist()) for each in figures.values())
    return table(list(words), list(figures), zip(*words.values(), *numbers, strict=True))
