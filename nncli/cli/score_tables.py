"""This module prints the scores and summary at the end of `train` and `evaluate`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping

from nncli.cli.tables import Cells, Described, show_table
from nncli.cli.terminal import plain, say
from nncli.wording import counted, number


def _show_scores(by_split: Mapping[str, Mapping[str, float]]) -> None:
    by_split = {split: scores for split, scores in by_split.items() if scores}
    names = dict.fromkeys(name for each in by_split.values() for name in each)
    rows: Cells = [
        [plain(name), *(number(each.get(name)) for each in by_split.values())] for name in names
    ]
    if rows:
        show_table([""], list(by_split), rows)


def show_summary(summary: Described) -> None:
    """Print a finished or stopped run's scores, where it was saved, and what to run next."""
    _show_scores(summary["metrics"])
    steps, kept, run = summary["steps"], summary["kept_step"], _argument(summary["run"])
    verb = "Stopped after" if "signal" in summary else "Trained"
    which = "the weights" if kept == steps else f"the best weights, of step {kept:,},"
    say()
    done = f"{verb} {counted(steps, 'step')}" if steps or "signal" in summary else "Finished"
    say(f"{done} in {summary['seconds']:.1f} s, and saved {which} in {run}")
    if summary["workers"] > 1 and (total := sum(summary["step_seconds"].values())):
        shares = (f"{each / total:.0%} {name}" for name, each in summary["step_seconds"].items())
        processes = "MPI ranks" if summary["backend"] == "mpi" else "workers"
        say(f"The steps of {summary['workers']} {processes} were {', '.join(shares)}")
    if "signal" in summary:
        say(f"To go on, train again with: --out {run} --resume")
    if "report" in summary:
        say(f"Report: {summary['report']}")
    say(f"Next: nncli {_next_command(summary, run)}", "bold")


def _next_command(summary: Described, run: str) -> str:
    if summary["data"] != "DATA":
        return f"predict {run} {_argument(summary['data'])}"
    return f"evaluate {run}" if any(summary["metrics"].values()) else f"inspect {run}"


def _argument(path: str) -> str:
    """Quote a path for the shell, so that it can't be read as an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def show_evaluation(result: Described) -> None:
    source = result["data"] or f"the {result['split']} split"
    say(f"Scored {counted(result['rows'], 'row')} of {source}.")
    _show_scores({result["split"] or "score": result["metrics"]})
    for name, total in result["sums"].items():
        say(f"sum of {name}: {json.dumps(total)}")
