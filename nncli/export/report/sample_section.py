"""This module shows what a generative model draws: as pictures, as a scatter plot or as a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar
from xml.etree.ElementTree import Element

import numpy as np

from nncli.data.rows import Rows
from nncli.diagnostics import NncliError, Report
from nncli.export.report.axes import Axes, AxisScale
from nncli.export.report.markup import format_number, label, note, table, tag
from nncli.export.report.pictures import picture_grid
from nncli.export.report.trained_run import TrainedRun
from nncli.inference.generation.sample_columns import SampleDecoder
from nncli.inference.generation.samples import FIRST_BATCH, Sampler, Samples
from nncli.inference.sampling import affordable_rows
from nncli.inference.saved_model import SavedModel
from nncli.ir.types import Array
from nncli.storage.result_files import flat_columns

T = TypeVar("T")

_TIME_FACTOR = 5  # samples are the result of such a model, so they get more time than other parts
_PICTURES_A_ROW, _MAX_PICTURES, _MAX_SIDE = 10, 60, 128
_MAX_POINTS, _TABLE_ROWS, _TABLE_COLUMNS, _CAPTION_COLUMNS = 500, 10, 12, 3


def sample_section(run: TrainedRun, seconds: float) -> list[Element]:
    """Return the section, which is empty unless the model draws samples."""
    predictor, rows = run.parts[0]
    try:
        sampler = Sampler(predictor.saved)
    except NncliError:
        if not predictor.saved.model.samples:
            return []
        sampler = Sampler(predictor.saved, data=rows)
    heading = tag("h2", "Samples")
    wanted = _MAX_PICTURES if any(x.picture_shape for x in sampler.decoders) else _MAX_POINTS
    count = min(wanted, affordable_rows(sampler.values, _TIME_FACTOR * seconds))
    if count < FIRST_BATCH:
        return [heading, note("They take too long for this page. Use nncli generate --rows N.")]
    try:
        samples = sampler.draw(count, None, Report())
    except NncliError as error:
        return [heading, tag("p", f"None is shown, as {error.diagnostics[0].message}.")]
    parts, tabulated = [heading], {}
    for decoder, drawn in samples.arrays.items():
        real = _real_rows(sampler.saved, decoder, rows, count)
        if decoder.picture_shape:
            parts += _pictures(decoder, drawn, real, _captions(samples), run.split)
        elif [x.dtype.kind for _, x in _flat(decoder, drawn[:1])] == ["f", "f"]:
            parts += _scatter(decoder, drawn, real, run.split)
        else:
            tabulated[decoder] = drawn
    if tabulated:
        parts += _table(Samples(tabulated, samples.conditions))
    return parts


def _real_rows(saved: SavedModel, decoder: SampleDecoder, rows: Rows, count: int) -> Array | None:
    """Return up to `count` evenly spaced rows of the field that a sample stands for, if any."""
    if (field := saved.model.fields.get(decoder.name)) is None or field.value is None:
        return None
    indices = np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)
    rows.gather(decoder.name, indices, found := field.value.type.zeros(len(indices)))
    return found


def _flat(decoder: SampleDecoder, rows: Array) -> list[tuple[str, Array]]:
    return flat_columns(dict(decoder.columns(rows)))


def _captions(samples: Samples) -> list[str]:
    columns = [x for _, x in flat_columns(samples.conditions)]
    shown = columns if len(columns) <= _CAPTION_COLUMNS else []
    return [", ".join(label(str(x)) for x in cells) for cells in zip(*shown, strict=True)]


def _in_rows(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[at : at + _PICTURES_A_ROW] for at in range(0, len(items), _PICTURES_A_ROW)]


def _pictures(
    decoder: SampleDecoder, drawn: Array, real: Array | None, captions: list[str], split: str
) -> Iterator[Element]:
    def grid(rows: Array, captions: Sequence[str] = ()) -> Element:
        pictures = decoder.pictures(np.asarray(rows))
        step = -(-max(pictures.shape[1:3]) // _MAX_SIDE)
        return picture_grid(_in_rows(list(pictures[:, ::step, ::step])), _in_rows(captions), 88)

    yield tag("h3", decoder.name)
    yield grid(drawn, captions)
    if real is not None:
        yield note(f"For comparison, rows of the {split} split:")
        yield grid(real[:: -(-len(real) // _PICTURES_A_ROW)])


def _scatter(
    decoder: SampleDecoder, drawn: Array, real: Array | None, split: str
) -> Iterator[Element]:
    """Yield a plot of the samples of two numbers, over the real rows."""
    sets = [] if real is None else [(f"{split} rows", "valid", _flat(decoder, real))]
    sets.append(("samples", "train", columns := _flat(decoder, drawn)))
    points = [np.stack([x for _, x in own], 1) for *_, own in sets]
    points = [own[np.isfinite(own).all(axis=1)] for own in points]
    if not len(every := np.concatenate(points)):
        return
    x_scale, y_scale = map(AxisScale.around, every.T.tolist())
    axes, marks = Axes(x_scale, y_scale, 440, 420), []
    for (_, style, _), own in zip(sets, points, strict=True):
        dots = (tag("circle", cx=axes.x(x), cy=axes.y(y), r=2) for x, y in own.tolist())
        marks.append(tag("g", *dots, class_=style, fill_opacity=0.45))
    yield tag("h3", decoder.name)
    yield tag("div", *(tag("span", name, class_=f"key {style}") for name, style, _ in sets))
    yield axes.draw(columns[1][0], columns[0][0], *marks)


def _table(samples: Samples) -> Iterator[Element]:
    columns = flat_columns({name: x[:_TABLE_ROWS] for name, x in samples.table().items()})
    shown = columns[:_TABLE_COLUMNS]
    cells = (
        map(format_number, x.tolist()) if x.dtype.kind == "f" else map(label, x.astype(str))
        for _, x in shown
    )
    yield table([], [name for name, _ in shown], zip(*cells, strict=True))
    if len(columns) > len(shown):
        yield note(f"These are {len(shown)} of {len(columns):,} columns.")
