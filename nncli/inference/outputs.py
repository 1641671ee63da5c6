"""This module chooses the graph values that a prediction computes, and decodes them to columns.

Decoding restores the user's labels and units, and refuses a result that rests on a NaN.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nncli.data.encoders import (
    CategoryEncoder,
    Encoder,
    LanguageEncoder,
    MaskEncoder,
    MultiLabelEncoder,
    NumberEncoder,
    TokensEncoder,
)
from nncli.data.rows import Rows
from nncli.diagnostics import NncliError, Report, Span
from nncli.inference.cells import lists, pictures
from nncli.inference.intervals import Intervals
from nncli.inference.saved_model import SavedModel
from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.primitives.elementwise import Mask, Where
from nncli.ir.primitives.reductions import ArgMax
from nncli.ir.subgraphs import Control
from nncli.ir.types import FLOAT, Array, using
from nncli.model.objective.targets import Target
from nncli.recipe.tree import Item
from nncli.runtime.runner import fields_read
from nncli.sources import large
from nncli.storage.result_files import Columns, check_distinct, flat_columns
from nncli.wording import counted


class OutputOptions(NamedTuple):
    """`OutputOptions` choose the columns of a prediction."""

    expressions: tuple[str, ...] = ()
    """Texts of the form `NAME=EXPRESSION`, which replace the recipe's outputs."""
    probabilities: bool = False
    """Whether to give every class's probability, and not only the winner's."""
    intervals: Intervals | None = None
    """The bounds to give beside each number target."""


class _Output(NamedTuple):
    """An `_Output` is a value to compute, with the function that turns its rows into columns."""

    name: str
    value: Value
    decode: Callable[[Array], Columns]
    must_be_finite: bool = True
    mask: MaskEncoder | None = None
    """The field whose pictures the columns become."""
    kept: Value | None = None
    """The flags of the elements that make each row's list, if the columns hold lists."""
    separator: str = ""


class OutputDecoder:
    """An `OutputDecoder` lists the values to compute, and turns their arrays into columns."""

    def __init__(self, saved: SavedModel, options: OutputOptions) -> None:
        outputs = [
            _column(name, value)._replace(must_be_finite=False)  # so that a user can look for a NaN
            for name, value in named_values(saved, "--output", options.expressions).items()
        ] or _recipe_outputs(saved, options.probabilities)
        self._saved = saved
        self._outputs = [*outputs, *(check for each in outputs for check in _nan_checks(each))]
        self._kept = [*dict.fromkeys(output.kept for output in outputs if output.kept)]
        self.values = tuple(map(ops.for_each_row, [*(x.value for x in self._outputs), *self._kept]))
        inputs = {x.mask.aligned_with for x in outputs if x.mask and x.mask.aligned_with}
        self.fields = fields_read(self.values) | inputs
        """The names of the fields that the columns depend on."""

    def decode(
        self, arrays: Sequence[Array], rows: Rows, intervals: Intervals | None = None
    ) -> Columns:
        """Return the columns for `rows`, in the order of the file. `arrays` match `values`."""
        named: list[tuple[str, Array]] = []
        flags = dict(zip(self._kept, arrays[len(self._outputs) :], strict=True))
        for output, array in zip(self._outputs, arrays, strict=False):
            with np.errstate(over="ignore", invalid="ignore"):  # the check reports these
                decoded = output.decode(array)
            if output.must_be_finite:
                _check_finite(output.name, decoded.values() or [array], rows)
            if output.kept:
                own = flags[output.kept], output.separator
                decoded = {key: lists(x, *own) for key, x in decoded.items()}
            elif output.mask:
                decoded = {key: pictures(output.mask, x, rows) for key, x in decoded.items()}
            named += decoded.items()
            if intervals and (name := output.name) in decoded and name in intervals.calibrations:
                named += intervals.columns(self._saved, name, decoded[name], rows).items()
        check_distinct(name for name, _ in named)
        columns = with_kept_columns(rows.kept, dict(named))
        if not rows.is_windowed:
            return columns
        file_order = rows.source_rows.argsort(kind="stable")  # windows come series by series
        return {name: large.take(column, file_order) for name, column in columns.items()}


def named_values(saved: SavedModel, option: str, arguments: Sequence[str]) -> dict[str, Value]:
    """Build the values of an `option`'s arguments, each `NAME=EXPRESSION` or a bare expression."""
    report, values = Report(), {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if not text or text.startswith("=") or name.endswith(("<", ">", "!")):
            name = text = argument
        whole = Span(option, 1, 1, len(argument), argument)
        span = replace(whole, column=len(argument) - len(text) + 1, length=len(text))
        if name.strip() in values:
            report.error(f"`{name}` is given twice", whole, help="give each its own name")
        with report.catching(span):
            item = Item(text, span, line_spans=(span,))
            values[name.strip()] = saved.model.expression(name, item)
    report.raise_errors()
    return values


def _recipe_outputs(saved: SavedModel, probabilities: bool) -> list[_Output]:
    objective = saved.model.objective
    if not objective.outputs:
        raise NncliError("the recipe has no `outputs`", help="name a node: `--output NAME=NODE`")
    outputs = []
    for name, value in objective.outputs.items():
        target, encoder = objective.targets.get(name), saved.encoders.get(name)
        if isinstance(encoder, LanguageEncoder):
            continue
        with using(FLOAT, saved.model.dtype):
            outputs += (
                _of_target(name, target, encoder, probabilities)
                if target and encoder
                else [_column(name, value)]
            )
    if not outputs:
        advice = "`nncli generate` writes text with it, and `nncli evaluate` scores texts"
        raise NncliError("a language model has no column to predict", help=advice)
    return outputs


def _of_target(name: str, target: Target, encoder: Encoder, every_class: bool) -> list[_Output]:
    """Return a target's outputs. One that is aligned with an input has a list in each row."""
    value, kept = target.prediction, target.positions
    if kept:  # whatever the model computes for padding is no result
        value = ops.mask(ops.reshape(kept, (-1, *[1] * (len(value.shape) - 1))), value)
    if isinstance(encoder, MaskEncoder):
        return _mask(name, value, encoder, every_class)
    if isinstance(encoder, MultiLabelEncoder):
        return _labels(name, value, encoder, every_class)
    if isinstance(encoder, CategoryEncoder | TokensEncoder):
        outputs = _classes(name, value, encoder.labels, every_class)
    elif isinstance(encoder, NumberEncoder):
        outputs = [_column(name, value, encoder.inverse_transform)]
    else:
        return [_column(name, value)]
    separator = (
        "" if isinstance(encoder, TokensEncoder) or not encoder.lists else encoder.lists.separator
    )
    return [output._replace(kept=kept, separator=separator) for output in outputs]


def _labels(
    name: str, logits: Value, encoder: MultiLabelEncoder, every_class: bool
) -> list[_Output]:
    """Return the outputs for the labels that are likelier than not, and for probabilities."""
    is_chosen, labels = logits > 0, np.array(encoder.labels, object)
    chosen = _column(name, is_chosen, lambda flags: np.broadcast_to(labels, flags.shape))
    chosen = chosen._replace(kept=is_chosen, separator=encoder.separator or ";")
    probabilities = ops.sigmoid(logits)
    if every_class:
        return [chosen, _Output(name, probabilities, partial(_by_class, name, encoder.labels))]
    decode = _column(f"{name}_probability", probabilities).decode
    return [chosen, chosen._replace(value=probabilities, decode=decode)]


def _column(name: str, value: Value, convert: Callable[[Array], Array] = np.asarray) -> _Output:
    """Return an output that becomes the one column `name`."""
    return _Output(name, value, lambda rows: {name: large.rowwise(convert, rows)})


def _by_class(name: str, labels: Sequence[str], rows: Array) -> Columns:
    """Return a column for the probability of each label."""
    columns: Columns = {}
    for index, label in enumerate(labels):  # a field's columns may share a label
        column = f"{name}_probability_{label}"
        columns[column] = columns.get(column, 0) + rows[..., index]
    return columns


def _mask(name: str, logits: Value, encoder: MaskEncoder, every_class: bool) -> list[_Output]:
    """Return the outputs for a mask as the training masks are stored, and for any probabilities."""
    outputs = [_column(name, ops.argmax(logits, -1), partial(large.take, encoder.stored_values()))]
    if every_class:
        by_class = partial(_by_class, name, encoder.labels)
        outputs.append(_Output(name, composites.softmax(logits), by_class))
    return [output._replace(mask=encoder) for output in outputs]


def _classes(name: str, logits: Value, labels: Sequence[str], every_class: bool) -> list[_Output]:
    """Return the outputs for the winning label, and for its probability or that of every class."""
    probabilities = composites.softmax(logits)
    winner = _column(name, ops.argmax(logits, -1), np.array(labels).take)
    if every_class:
        return [winner, _Output(name, probabilities, partial(_by_class, name, labels))]
    highest = ops.reduce_max(probabilities, -1)
    return [winner, _Output(name, highest, lambda rows: {f"{name}_probability": rows})]


def _nan_checks(output: _Output) -> Iterator[_Output]:
    """Yield outputs without columns, which are NaN where `output` hides a NaN."""
    for value in _deciding_values(output.value):
        nan_if_any = ops.reduce_sum(ops.where(ops.equal(value, value), 0, value))
        yield _Output(output.name, nan_if_any, lambda _: {})


def _deciding_values(output: Value) -> Iterator[Value]:
    """Yield the floats whose NaN `output` would hide: those behind a class, a flag or an `argmax`.

    The search skips what `where` or control flow may discard, as a NaN there can be guarded.
    """
    pending, seen = [(output, not output.type.is_float)], set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        value, decides = item
        inputs = value.node.inputs
        if decides and value.type.is_float:
            yield value
            pending.append((value, False))
        elif decides or isinstance(value.op, ArgMax):
            pending += [(each, True) for each in inputs]
        else:
            is_guard = isinstance(value.op, Where | Mask | Control)
            pending += [(each, False) for each in (inputs[:1] if is_guard else inputs)]


def _check_finite(name: str, arrays: Iterable[Array], rows: Rows) -> None:
    """Raise an error that names the first row with a NaN or an infinity in any of `arrays`."""
    is_finite = large.full(len(rows), True)
    for array in arrays:
        if array.dtype.kind == "f":
            is_finite &= np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    if len(bad := np.flatnonzero(~is_finite)):
        first = rows.describe(int(bad[rows.source_rows[bad].argmin()]))
        others = f" and {counted(len(bad) - 1, 'other row')}" if len(bad) > 1 else ""
        raise NncliError(
            f"the model computes a NaN or an infinity for `{name}` on {first}{others}",
            help="check the inputs there; `--output NAME=NODE` shows any node's values as they are",
        )


def with_kept_columns(kept: Mapping[str, Array], columns: Columns) -> Columns:
    """Put the `kept` columns first, and append `_actual` to each name until it is unique."""
    if not kept:
        return columns
    results = {*columns, *(name for name, _ in flat_columns(columns))}
    renamed: Columns = {}
    for name, column in kept.items():
        free = name
        while free in results or free in renamed or (free != name and free in kept):
            free += "_actual"
        renamed[free] = column
    return renamed | columns
