"""This module defines `nncli train`, `search` and `validate`, the commands that take a recipe."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from nncli.cli import errors
from nncli.cli.options import AsJson, OutFolder, Plugins, Sets, Withs, print_json
from nncli.cli.terminal import Described, say, shell_word, show_scores
from nncli.wording import counted, number, score_columns

ReportFormat = Literal["text", "json", "github"]


class _TrackerName(StrEnum):
    tensorboard = "tensorboard"
    mlflow = "mlflow"


Trackers = Annotated[
    list[_TrackerName] | None, Option(help="Log the run to this tracker. Repeat it for both.")
]


def train(
    recipe: Annotated[Path, Argument(help="A YAML recipe.")],
    out: OutFolder = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the folder's checkpoint, if it has one.")
    ] = False,
    track: Trackers = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe into a run folder."""
    from nncli import api
    from nncli.cli.progress import Progress

    with Progress() as progress:
        overrides = api.Overrides(sets or (), withs or ())
        summary = api.train(
            recipe, overrides, out=out, resume=resume, track=track or (), callback=progress
        )
    _finish(summary, plugins or [], as_json)


def search(
    recipe: Annotated[Path, Argument(help="A YAML recipe with a `search` section.")],
    out: OutFolder = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on after the folder's finished trials, if it has any.")
    ] = False,
    track: Trackers = None,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Try many settings, and save the best as one run."""
    started = time.perf_counter()  # a budget covers the imports too
    from nncli import api
    from nncli.cli.progress import Progress

    with Progress() as progress:
        overrides = api.Overrides(sets or (), withs or ())
        summary = api.search(
            recipe,
            overrides,
            out=out,
            resume=resume,
            track=track or (),
            callback=progress,
            started=started,
        )
    _finish(summary, plugins or [], as_json)


def _finish(summary: Described, plugins: list[Path], as_json: bool) -> None:
    if "rank" not in summary:  # only the MPI ranks other than 0 have this key
        if as_json:
            print_json(summary)
        else:
            _show_summary(summary, plugins)
    if "signal" in summary:  # a signal stopped the run
        raise Exit(128 + summary["signal"])


def validate(
    recipes: Annotated[list[Path], Argument(metavar="RECIPE...", help="YAML recipes.")],
    no_data: Annotated[bool, Option("--no-data", help="Open no data file.")] = False,
    format: Annotated[ReportFormat, Option(help="How to report.")] = "text",
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Check keys, names, selectors, shapes and data, and report every error at once."""
    from nncli import api

    records, found = [], []
    for recipe in recipes:
        diagnostics = api.validate(recipe, api.Overrides(sets or (), withs or ()), data=not no_data)
        found += diagnostics
        records += [errors.as_record(each, str(recipe)) for each in errors.in_order(diagnostics)]
        if format == "text" and all(each.severity == "warning" for each in diagnostics):
            say(f"{recipe}: ok")
    if format == "text":
        errors.show(list(dict.fromkeys(found)))
    elif format == "json":
        print_json(records)
    else:
        sys.stdout.writelines(f"{errors.as_annotation(record)}\n" for record in records)
    raise Exit(int(any(each.severity == "error" for each in found)))


def _show_summary(summary: Described, plugins: list[Path]) -> None:
    """Print a finished or stopped run's scores, where it was saved, and what to run next."""
    show_scores(score_columns(summary))
    run, command = _argument(summary["run"]), "search" if "trials" in summary else "train"
    say()
    for line in _outcome(summary, run):
        say(line)
    if "signal" in summary:
        say(f"To go on, {command} again with: --out {run} --resume")
    if "report" in summary:
        say(f"Report: {summary['report']}")
    if "tensorboard" in summary:
        say(f"Curves: tensorboard --logdir {_argument(summary['tensorboard'])}")
    if "mlflow" in summary:
        say(f"MLflow run: {summary['mlflow']}")
    if "data" in summary:
        options = "".join(f" --plugin {_argument(str(file))}" for file in plugins)
        say(f"Next: nncli {_next_command(summary, run)}{options}", "bold")


def _outcome(summary: Described, run: str) -> Iterator[str]:
    """Yield the lines that say what was trained and saved."""
    steps, kept, seconds = summary["steps"], summary.get("kept_step"), f"{summary['seconds']:.1f} s"
    verb = "Stopped after" if "signal" in summary else "Trained"
    done = f"{verb} {counted(steps, 'step')}" if steps or "signal" in summary else "Finished"
    if kept is None:
        yield f"{done} in {seconds}, before there was a model to save in {run}"
    elif "trials" in summary:
        best, count = summary["best"], len(summary["ensemble"])
        which = f"an ensemble of {count}" if count > 1 else "the best"
        trials = counted(summary["trials"], "trial")
        yield f"{verb} {trials} in {seconds}, and saved {which} in {run}"
        yield f"The best is trial {best['trial']}, with {summary['metric']} {number(best['score'])}"
        yield from (f"  {path}: {json.dumps(value)}" for path, value in best["settings"].items())
        yield "The validation rows chose these, so their scores are somewhat too good."
    elif "members" in summary:
        yield f"{done} in {seconds}, and saved the average of {summary['members']} members in {run}"
    else:
        which = "the weights" if kept == steps else f"the best weights, of step {kept:,},"
        yield f"{done} in {seconds}, and saved {which} in {run}"
        if summary["workers"] > 1 and (total := sum(summary["step_seconds"].values())):
            shares = (f"{x / total:.0%} {name}" for name, x in summary["step_seconds"].items())
            processes = "MPI ranks" if summary["backend"] == "mpi" else "workers"
            yield f"The steps of {summary['workers']} {processes} were {', '.join(shares)}"


def _next_command(summary: Described, run: str) -> str:
    if kind := summary.get("samples"):
        return f"generate {run} --rows " + ("100 --out samples" if kind == "pictures" else "10")
    if summary["data"] != "DATA":  # the placeholder for a run with no file to predict on
        return f"predict {run} {_argument(summary['data'])}"
    return f"evaluate {run}" if any(summary["metrics"].values()) else f"inspect {run}"


def _argument(path: str) -> str:
    """Quote a path for the shell, so that it can't be read as an option."""
    return shell_word(f"./{path}" if path.startswith("-") else path)
