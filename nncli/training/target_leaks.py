"""This module refuses a model whose inputs hold the very cells that it must predict.

It compares the fields' columns and windows, and then probes the graph with random weights.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncli.data.dataset import Dataset
from nncli.data.encoders.features import PARTS
from nncli.diagnostics import Report
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Value
from nncli.ir.interpreter import interpret
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.model.model import Model
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import CategoryOptions, FieldOptions
from nncli.recipe.field_spec import predicts_next
from nncli.runtime.runner import fields_read
from nncli.sources.chunks import Array
from nncli.sources.source import normalized_name

_PROBE_ROWS = 4
_MAX_PROBED = 1 << 25  # weights


@dataclass(frozen=True)
class _WindowedField:
    """A `_WindowedField` says which columns and which rows of the table a field covers."""

    name: str
    options: FieldOptions
    columns: dict[str, str]
    """The names of its columns, by their normalized names."""
    rows: range
    """The offsets of its rows. With `pad` they count back from the end of a group."""
    value: Value


def check_target_leaks(
    options: DataOptions, dataset: Dataset, model: Model, report: Report
) -> None:
    """Report each target that the model can copy from an input. The data must have been read."""
    if not options.checks_time or not model.is_whole:
        return
    fields = {}
    for name, encoder in dataset.encoders.items():
        field, value = options.fields[name], model.fields[name].value
        assert value is not None
        start = -(field.window or 1) if options.is_padded else field.offset
        columns = {normalized_name(column): column for column in encoder.columns}
        fields[name] = _WindowedField(
            name, field, columns, range(start, start + (field.window or 1)), value
        )

    outputs = model.objective.outputs
    unread = sorted(fields.keys() - outputs.keys() - fields_read([*outputs.values()]))
    is_table = not options.is_series and options.order is None
    for name, results in _targets(options, model).items():
        if predicts_next(dataset.specs[name]):
            if _reads_ahead(results[0], fields[name].value):
                report.error(
                    f"the model can copy its target: each position of `{name}` sees later tokens",
                    fields[name].options.key_span(),
                    help="make the model causal, as `causal: true` makes `attention`",
                )
            continue
        target, read, graph = fields[name], fields_read(results), Graph.of(results)
        may_be_autoencoder = target.value.type.size > 1 and target.rows[0] <= 0
        if read == {name} and unread and not may_be_autoencoder and _leaks(graph, target, target):
            report.error(
                f"the model reads nothing but its own target, `{name}`",
                target.options.key_span(),
                help=f"a model starts from the first field, so put `{unread[0]}` first, "
                f"or give the first node `from: {unread[0]}`",
            )
        for given in (fields[each] for each in sorted(read & fields.keys() - {name})):
            if _is_autoencoder(graph, given, target, is_alone=is_table and len(read) == 1):
                continue
            if _leaks(graph, given, target):
                _report(given, target, is_table, len(dataset.splits) > 1, report)


def _targets(options: DataOptions, model: Model) -> dict[str, list[Value]]:
    """Return the name of each target, with the values that predict it."""
    objective = model.objective
    if objective.targets or not objective.loss or not options.is_series:
        return {name: [target.prediction] for name, target in objective.targets.items()}
    # No output is named after a field, so the target is the field that only the loss reads.
    outputs = list(objective.outputs.values())
    names = fields_read([objective.loss.total]) - fields_read([*outputs, objective.loss.weight])
    return dict.fromkeys(names, outputs) if len(names) == 1 else {}


def _is_autoencoder(
    graph: Graph, given: _WindowedField, target: _WindowedField, is_alone: bool
) -> bool:
    """Return whether `target` restores all of `given`. `is_alone` marks a table's only input."""
    if given.rows != target.rows or given.columns.keys() - target.columns.keys():
        return False
    if len(given.rows) == 1:
        return target.value.type.size > 1 or is_alone
    # Equal windows may also be a forecast without its offset. Only an autoencoder has a bottleneck.
    wide, size = {given.value}, min(given.value.type.size, target.value.type.size)
    for node in graph.nodes:
        if not wide.isdisjoint(node.inputs):
            wide.update(value for value in node.outputs if value.type.size >= size)
    return given.options.pad or wide.isdisjoint(graph.outputs)


def _leaks(graph: Graph, given: _WindowedField, target: _WindowedField) -> bool:
    """Return whether the prediction of `target` depends on its own cells within `given`."""
    rows = range(max(given.rows[0], target.rows[0]), min(given.rows.stop, target.rows.stop))
    if not rows or given.columns.keys().isdisjoint(target.columns):
        return False
    if any(f"{given.name}.{part}" in fed_inputs(graph.outputs, FeedKind.FIELD) for part in PARTS):
        return True
    if given.value not in graph.inputs:  # only its length is read
        return False
    if given.rows[0] == target.rows[0] and given.rows != target.rows:
        return True  # the offset is forgotten
    adds_noise = any(Feed.of(value).kind is FeedKind.RUN for value in graph.inputs)
    is_centre = len(target.rows) == 1 and rows[0] < given.rows[-1]
    if adds_noise and (is_centre or (given.rows == target.rows and len(rows) > 1)):
        return False  # a denoiser
    return any(_depends(graph, given, target, row) for row in {rows[0], rows[-1]})


def _depends(graph: Graph, given: _WindowedField, target: _WindowedField, row: int) -> bool:
    """Test with random weights whether the prediction for a row changes with that row.

    It does not in a causal model, or in one that slices the target's cells out of its input.
    """
    random = np.random.default_rng(0)
    inputs = [_random_input(value, random) for value in graph.inputs]
    before = interpret(graph, inputs, _PROBE_ROWS)
    position = graph.inputs.index(given.value)
    cells = inputs[position] = inputs[position].copy()
    index: tuple[slice | list[int], ...] = (slice(None),)
    if given.options.window:
        # A loop with random weights soon forgets a row, so there the later rows change too.
        has_loop = any(isinstance(node.op, Loop) for node in graph.nodes)
        step = given.rows.index(row)
        index += (slice(step, None if has_loop else step + 1),)
    if cells.shape[len(index) :] == (len(given.columns),):  # a row has an element for each column
        index += ([column for column, name in enumerate(given.columns) if name in target.columns],)
    classes = given.value.type.classes
    cells[index] = (cells[index] + 1) % classes if classes else cells[index] + 1

    after = interpret(graph, inputs, _PROBE_ROWS)
    for result, old, new in zip(graph.outputs, before, after, strict=True):
        with np.errstate(invalid="ignore"):
            changed = np.abs(new.astype(float) - old) > 1e-6 * np.abs(old)
        if result.type.batched and result.shape[:1] == (target.options.window,):
            changed = changed[:, target.rows.index(row)]
        if changed.any():
            return True
    return False


def _reads_ahead(logits: Value, tokens: Value) -> bool:
    """Test with random weights whether a language model's first position sees later tokens.

    The probe stops short of the product with the vocabulary, and skips a large model.
    """
    wide = {logits}
    for node in reversed(Graph.of([logits]).nodes):
        if node.outputs[0] in wide and node.outputs[0].shape[-1:] == logits.shape[-1:]:
            wide = wide - {node.outputs[0]} | {x for x in node.inputs if x.type.batched}
    hidden = [x for x in wide if x.type.is_float and x.shape[:1] == tokens.shape]
    graph = Graph.of(hidden or [logits])
    if tokens not in graph.inputs or sum(x.type.size for x in graph.inputs) > _MAX_PROBED:
        return False
    random = np.random.default_rng(0)
    inputs = [_random_input(value, random) for value in graph.inputs]
    inputs = [
        x[:1] if value.type.batched else x for x, value in zip(inputs, graph.inputs, strict=True)
    ]
    before = interpret(graph, inputs, 1)
    position = graph.inputs.index(tokens)
    cells = inputs[position] = inputs[position].copy()
    cells[:, 1:] = (cells[:, 1:] + 1) % (tokens.type.classes or 1)
    pairs = zip(before, interpret(graph, inputs, 1), strict=True)
    return any((np.abs(new - old) > 1e-6 * np.abs(old))[:, 0].any() for old, new in pairs)


def _random_input(value: Value, random: np.random.Generator) -> Array:
    """Draw a plausible input: positive scales, weights that keep a row's size, no padding."""
    array = value.type.zeros(_PROBE_ROWS)
    kind, name = Feed.of(value)
    if kind is FeedKind.TENSOR and array.ndim > 1:
        array[...] = random.normal(0, max(1, array[:1].size) ** -0.5, array.shape)
    elif value.type.is_float:
        array[...] = random.uniform(0.1, 1, array.shape)
    elif name.endswith(".known"):
        array[...] = True
    elif classes := value.type.classes:
        array[...] = classes - 1 if "." in name else random.integers(classes, size=array.shape)
    return array


def _report(
    given: _WindowedField, target: _WindowedField, is_table: bool, is_scored: bool, report: Report
) -> None:
    """Report a leak, with the remedies that fit these two fields."""
    column = next(name for key, name in target.columns.items() if key in given.columns)
    is_shifted = len(given.rows) == len(target.rows) and target.rows[0] > given.rows[0]
    remedies = []
    if not (is_table or given.options.pad or target.options.pad):
        remedies.append(f"to forecast, set `offset: {given.rows.stop}` on `{target.name}`")
    if is_shifted:
        remedies.append("make the model causal, as `causal: true` makes `attention`")
    elif given.columns.keys() - target.columns.keys():
        remedies.append(f"leave `{column}` out of `{given.name}`")
    elif given.rows == target.rows and given.value.type.size > 1:
        remedies.append(f"for an autoencoder, name the output `{given.name}`")
    else:
        remedies.append(f"keep `{given.name}` out of the model")
    # A text model that is not causal still predicts its last row, which is all `generate` uses.
    is_text = is_shifted and isinstance(target.options, CategoryOptions)
    (report.warn if is_text and not is_scored else report.error)(
        f"the model can copy its target: `{given.name}` holds cells of column `{column}` "
        f"that `{target.name}` is to predict",
        target.options.key_span(),
        help="; or ".join(remedies),
    )
