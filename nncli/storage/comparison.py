"""This module gathers several runs' scores and the settings that differ, for `nncli compare`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError, Report
from nncli.recipe.recipe import ORDERED, without_pretrained_option
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.storage.run_folder import read_recipe_text, read_summary

_SUMMARY_KEYS = ("parameters", "steps", "workers", "seconds")


def compare(runs: Sequence[Path], report: Report) -> list[dict[str, Any]]:
    """Return a record for each run. No model is built, so no data or plug-in is needed."""
    found: list[dict[str, Any]] = []
    recipes = []
    for run in runs:
        with report.catching():
            recipes.append(_plain_recipe(run, report))
            summary = read_summary(run)
            if reason := _missing_scores(summary):
                report.warn(f"{run} {reason}")
            figures = {key: summary.get(key) for key in _SUMMARY_KEYS}
            found.append({"run": str(run), **figures, "metrics": summary.get("metrics", {})})
    report.raise_errors()
    settings = dict(_differences(recipes, ()))
    for index, each in enumerate(found):
        each["settings"] = {key: values[index] for key, values in settings.items()}
    return found


def _plain_recipe(run: Path, report: Report) -> Any:
    if (tree := parse_yaml(read_recipe_text(run), str(run), Path(), report)) is None:
        raise NncliError.of(report.errors)
    # These follow from each `source`, and would fill pages.
    return without_pretrained_option(tree.without("families").plain(), "config")


def _missing_scores(summary: dict[str, Any]) -> str | None:
    """Return why a run's scores are absent or not final, as the rest of a sentence about it."""
    if not summary:
        return "has no scores: it is unfinished, or a model without its run folder"
    if "error" in summary:
        return f"has no scores: {summary['error']}"
    return f"was stopped by signal {summary['signal']}" if "signal" in summary else None


def _differences(values: list[Any], path: tuple[str, ...]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each `--set` key below `path` at which `values` differ, with None for a missing one."""
    if not all(isinstance(each, dict) for each in values):
        if any(each != values[0] for each in values):
            yield ".".join(path), values
        return
    keys = dict.fromkeys(key for each in values for key in each)
    shared = {key for key in keys if all(key in each for each in values)}
    orders = {tuple(key for key in each if key in shared) for each in values}
    if path and path[-1] in ORDERED and len(orders) > 1:
        yield f"order of {'.'.join(path)}", [list(each) for each in values]
    for key in keys:
        yield from _differences([each.get(key) for each in values], (*path, key))
