"""Running the model again and again on a growing timeline."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nncli.data.encoders import CategoryEncoder, NumberEncoder
from nncli.data.encoders.base import FieldContext
from nncli.data.rows import Rows
from nncli.diagnostics import NncliError, Report
from nncli.engine.cost_model import Work, choose_threads
from nncli.engine.threads import thread_limit
from nncli.inference.generation.feedback import Field, Track
from nncli.inference.generation.sampling import Sampling
from nncli.inference.generation.timeline import GeneratedSeries
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.graph import Graph
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, Runner, chunk_rows, chunks


def roll_out(
    saved: SavedModel, timeline: GeneratedSeries, sampling: Sampling, report: Report
) -> Iterator[dict[Track, Array]]:
    """Yield the new rows of each pass, as `[series, rows, ...]`."""
    feedback, count = timeline.feedback, len(timeline)
    targets = saved.model.objective.targets
    values = [ops.for_each_row(targets[field.name].prediction) for field in feedback.targets]
    passes = range(0, timeline.steps, feedback.stride)
    runtime = saved.runtime(values, count * len(passes))
    feeds = Feeds(replace(runtime, seed=sampling.seed % 2**63), chunk_rows(values, count))
    # The products of a lone row are brief, and threads would mostly wait for each other.
    with thread_limit(min(count, choose_threads(Work(Graph.of(values), feeds.capacity, 1)))):
        runner = Runner(values, feeds)
        results = [value.type.zeros(count) for value in values]
        for step in passes:
            rows = _examples(saved, timeline, step, report)
            for indices, first in chunks(count, feeds.capacity):
                runner.run(rows, indices, first)
                for whole, part in zip(results, runner.results, strict=True):
                    whole[indices] = part[: len(indices)]
            feeds.step -= 1  # so that a model's own noise is drawn afresh

            offsets = step - timeline.first_places(step) + feedback.ahead
            wanted = np.add.outer(offsets, np.arange(min(feedback.stride, timeline.steps - step)))
            new: dict[Track, Array] = {}
            for number, (field, result) in enumerate(zip(feedback.targets, results, strict=True)):
                windows = result if field.options.window else result[:, None]
                chosen = windows[np.arange(count)[:, None], wanted - field.options.offset]
                cells = _decoded(field, chosen, sampling, step, number)
                new |= _by_track(field, cells, timeline)
            timeline.extend(step, new)
            yield new


def _examples(saved: SavedModel, timeline: GeneratedSeries, step: int, report: Report) -> Rows:
    """The fields' own encoders read the new rows, so a target may be scaled in any other way."""
    arrays = {}
    for field in timeline.feedback.inputs:
        found, span = Report(), field.options.key_span()
        context = FieldContext(field.name, saved.recipe.dtype, False, True, found, span)
        rows = np.arange(len(timeline) * (field.options.window or 1))
        tensors = field.encoder.transform(timeline.window(field, step), rows, context)
        for name, tensor in tensors.items():
            window = (field.options.window,) if field.options.window else ()
            arrays[name] = np.empty((len(timeline), *window, *tensor.shape), tensor.dtype)
            tensor.fill(rows, arrays[name])
        if all(earlier.span != span for earlier in report.diagnostics):  # windows overlap
            for diagnostic in found.diagnostics:
                report.add(diagnostic)
    last_rows = timeline.rows[:, timeline.feedback.depth - 1]
    return Rows(arrays, timeline.source.origin, last_rows, is_windowed=True)


def _decoded(field: Field, values: Array, sampling: Sampling, step: int, number: int) -> Array:
    """A target's values or logits, in its columns' units or labels."""
    encoder = field.encoder
    if isinstance(encoder, NumberEncoder):
        cells = encoder.inverse_transform(values)
        is_sound = np.abs(cells) <= min(float(np.finfo(values.dtype).max), 1e150)
    else:
        assert isinstance(encoder, CategoryEncoder)
        logits = np.where(_allowed(encoder), values, -np.inf)
        is_sound = np.isfinite(logits.max(-1))
        cells = np.array(encoder.labels, object)[sampling.draw(logits, step, number)]
    if not is_sound.all():
        raise NncliError(
            f"the prediction of `{field.name}` is not finite at step {step + 1:,}",
            help="a model that is fed its own errors can run away: "
            "lower `--steps`, or train it further",
        )
    return cells


def _allowed(encoder: CategoryEncoder) -> Array:
    """The classes that each entry can take: its own column's, and never the unknown one."""
    owners = np.arange(len(encoder.classes)).repeat(list(map(len, encoder.classes)))
    owners = np.append(owners, np.full(int(encoder.unknown), -1))
    if len(encoder.classes) == 1:
        return np.asarray(owners == 0)
    entries = np.arange(len(encoder.classes)).repeat(encoder.shape[0] // len(encoder.classes))
    return np.asarray(owners == entries[:, None])


def _by_track(field: Field, cells: Array, timeline: GeneratedSeries) -> dict[Track, Array]:
    """A field of several columns holds their entries side by side."""
    tracks = field.tracks
    if len(tracks) == 1:
        return dict.fromkeys(tracks, cells)
    flat = cells.reshape(*cells.shape[:2], -1)
    shapes: list[tuple[int, ...]] = [()] * len(tracks)
    if flat.shape[-1] > len(tracks):
        shapes = [timeline.source.column(name).row_shape for name in tracks.values()]
    parts = np.split(flat, np.cumsum(list(map(math.prod, shapes)))[:-1], -1)
    return {
        track: part.reshape(*flat.shape[:2], *shape)
        for track, part, shape in zip(tracks, parts, shapes, strict=True)
    }
