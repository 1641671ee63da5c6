"""This module settles a recipe's `engine`, `device` and `precision`, which depend on each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nncli.diagnostics import NncliError, Report, Span
from nncli.engine.cost_model import Work, choose_engine, time_estimator
from nncli.engine.program import Engine
from nncli.engine.threads import usable_threads
from nncli.engine.xla.devices import device_error, has_gpu_plugin
from nncli.recipe.recipe import Recipe

# These are estimates, as no GPU has been measured.
_SECONDS_TO_START = 10.0
_SECONDS_TO_COMPILE_NODE = 0.02
_SECONDS_PER_RUN = 2e-4  # for dispatch, and the transfers both ways
_SECONDS_PER_NODE = 2e-6  # a kernel is launched for every few
_CORES_PER_GPU = 100


def check_engine_settings(recipe: Recipe, report: Report) -> None:
    """Report settings that contradict each other."""
    for key, usual in ("device", "cpu"), ("precision", "float32"):
        value = getattr(recipe, key)
        if value not in ("auto", usual) and not recipe.needs_xla:
            report.error(
                f"`{key}: {value}` needs the `xla` engine, but `engine` is `{recipe.engine}`",
                _span(recipe, key),
                help=f"set `engine: xla`, or `{key}: {usual}`",
            )
    if recipe.precision != "float32" and recipe.dtype != "float32":
        report.error(
            f"`precision: {recipe.precision}` can't go with `dtype: {recipe.dtype}`",
            _span(recipe, "precision"),
            help="remove one of them",
        )


def without_saved_engine(recipe: Recipe) -> Recipe:
    """Return a saved model's recipe with only the engine settings that are given anew.

    The saved ones suited training, perhaps on another machine. `reference` is kept, as a check.
    """

    def is_saved(key: str) -> bool:
        return (span := _span(recipe, key)) is not None and span.file == recipe.path

    return replace(
        recipe,
        engine="auto" if is_saved("engine") and recipe.engine != "reference" else recipe.engine,
        device="auto" if is_saved("device") else recipe.device,
        precision="float32" if is_saved("precision") else recipe.precision,
    )


def inference_engine(recipe: Recipe, work: Work | None, ranks: int = 1) -> Engine:
    """Return the engine for some work of a trained model. Ranks do not share a GPU unasked."""
    works = [work] if work else []
    xla = xla_engine(recipe, works if ranks == 1 else [], usable_threads())
    return xla or Engine(choose_engine(recipe.engine, works))


def xla_engine(recipe: Recipe, works: Sequence[Work], cores: int) -> Engine | None:
    """Return the `xla` engine if the recipe needs it, or if `auto` finds that a GPU would gain.

    `cores` would otherwise share the `works`. Without any, `auto` stays on the CPU.
    """
    is_open = recipe.device == "auto" and recipe.engine in ("auto", "xla")
    if is_open and has_gpu_plugin() and gpu_gains(works, cores) and not device_error("gpu"):
        return Engine("xla", device="gpu", precision=recipe.precision)
    if not recipe.needs_xla:
        return None
    engine = Engine(
        "xla", device="gpu" if recipe.device == "gpu" else "cpu", precision=recipe.precision
    )
    if error := device_error(engine.device):
        span = _span(recipe, "device" if recipe.device == "gpu" else "engine")
        raise NncliError.of(replace(each, span=span) for each in error.diagnostics)
    return engine


def gpu_gains(works: Sequence[Work], cores: int) -> bool:
    """Estimate whether a GPU, with its start and its launches, would finish before the cores."""
    on_cores, on_gpu = 0.0, _SECONDS_TO_START
    for work in works:
        on_cores += time_estimator(work)(work.rows) / cores
        on_gpu += time_estimator(replace(work, share=1))(work.rows) / _CORES_PER_GPU  # with padding
        on_gpu += work.runs * _SECONDS_PER_RUN
        on_gpu += sum(_SECONDS_TO_COMPILE_NODE + x * _SECONDS_PER_NODE for _, x in work.nodes())
    return on_gpu < on_cores


def _span(recipe: Recipe, key: str) -> Span | None:
    item = recipe.section(key)
    return item.span if item else None
