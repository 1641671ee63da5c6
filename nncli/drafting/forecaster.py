"""This module writes the recipe of a forecaster."""

import math
from collections.abc import Iterator, Mapping
from itertools import count

from nncli.drafting.series_profile import SeriesProfile
from nncli.drafting.yaml_text import comment, data_lines, scalar
from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.wording import counted

_MOST_SCORED = 20_000  # examples in an evaluation


def forecaster_text(profile: SeriesProfile, data: Mapping[str, object]) -> str:
    """Return the recipe. `data` has the keys that name the table and say how to read it."""
    sizes = f"window: {profile.window}, horizon: {profile.horizon}, season: {profile.season}"
    ahead = counted(profile.horizon, "step")
    keys = {**data, "order": profile.time} | ({"group": profile.group} if profile.group else {})
    lines = [
        comment(f"Forecast of `{profile.target}`, {ahead} ahead, drafted by `nncli init`."),
        "include: nncli:blocks/forecaster",
        f"vars: {{{sizes}}}    # the window holds whole seasons",
        *(["dtype: float64    # the values vary little for their size"] * profile.needs_float64),
        *data_lines(keys),
        *(f"  {line}" for line in _data(profile)),
        "model:",
        "  forecast:",
        "    type: forecaster    # level, trend and season, and a network for what they miss",
        "    from: [past, past.known]",
        *(f"    {name}: ${name}" for name in ("window", "horizon", "season")),
        f"    min_scale: {flow_yaml(profile.min_scale)}",
        "outputs: {next: forecast}",
        "loss: mae(forecast, next) / forecast.scale    # all series count alike",
        "train:",
        *(f"  {line}" for line in _training(profile)),
        "search:",
        *(f"  {line}" for line in _search(profile)),
    ]
    return "\n".join(lines) + "\n"


def _data(profile: SeriesProfile) -> Iterator[str]:
    rows, column = profile.held_out, f"type: number, column: {scalar(profile.target)}"
    whose = "each series' " if profile.group else "the "
    yield f"split: {{valid: {rows}, test: {rows}, look_back: true}}    # {whose}last rows"
    scored = len(profile.sizes) * (rows - profile.horizon + 1)
    strides = count(-(-scored // _MOST_SCORED))  # one that meets every part of the season
    yield f"evaluate_stride: {next(x for x in strides if math.gcd(x, profile.season) == 1)}"
    yield "season: $season"
    yield "blanks: mask_all    # a blank is neither read nor scored"
    yield "fields:"
    yield f"  past: {{{column}, window: $window}}"
    yield f"  next: {{{column}, window: $horizon, offset: $window}}"


def _decay(profile: SeriesProfile) -> float:
    """Return the weight decay: with few examples, it holds the model near plain smoothing."""
    return float(f"{min(max(3000 / max(profile.examples, 1), 0.1), 50):.0e}")


def _training(profile: SeriesProfile) -> Iterator[str]:
    steps = 1000 if profile.examples < 10_000 else 3000
    yield f"steps: {steps}"
    yield f"batch: {64 if profile.examples < 100_000 else 256}"
    yield f"optimizer: {{type: adamw, lr: 3e-3, weight_decay: {_decay(profile):g}}}"
    yield "lr_scale: {forecast.smoothing: 10, forecast.adaptation: 3}"
    yield "decay_scale: {forecast.smoothing: 0, forecast.adaptation: 0.3}"
    yield "schedule: cosine"
    yield f"evaluate_every: {steps // 20}"


def _search(profile: SeriesProfile) -> Iterator[str]:
    decay = _decay(profile)
    yield "trials: 20"
    yield "space:"
    yield "  train.optimizer.lr: {low: 5e-4, high: 1e-2, log: true}"
    bounds = f"low: {decay / 20:g}, high: {decay * 2:.1f}"
    yield f"  train.optimizer.weight_decay: {{{bounds}, log: true}}"
    yield "  model.forecast.units: [16, 64, 256]"
    yield "  model.forecast.dropout: [0, 0.1, 0.3]"
