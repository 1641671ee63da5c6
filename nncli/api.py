"""What each command does. These return values, report through a listener, and never print."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nncli.diagnostics import Diagnostic, NncliError, Report, Span, suggest
from nncli.engine.choice import computing
from nncli.export import diagrams
from nncli.inspection import gradient_check, tracing
from nncli.inspection.description import describe
from nncli.inspection.subject import Subject, open_subject
from nncli.inspection.timing import Bench
from nncli.ir.graph import Value
from nncli.recipe.recipe import read_recipe
from nncli.recipe.tree import Item
from nncli.runs import prediction
from nncli.runs.saved import SavedModel
from nncli.training.descent import StepGraph
from nncli.training.events import Listener
from nncli.training.plan import Plan, make_plan
from nncli.training.run import Run
from nncli.training.scores import Evaluator


@dataclass(frozen=True)
class Overrides:
    """`--set` and `--with`."""

    sets: Sequence[str] = ()
    withs: Sequence[Path] = ()


_NONE = Overrides()


def _ignore(_: object) -> None:
    pass


def validate(recipe: Path, overrides: Overrides = _NONE, *, data: bool = True) -> list[Diagnostic]:
    report = Report()
    with report.catching():
        plan = _plan(recipe, overrides, report, with_data=data)
        for stage in plan.stages:
            if stage.splits and stage.steps() and not report.errors:
                StepGraph(stage, plan.encoders)  # it finds a loss that no gradient leaves
    return report.diagnostics


def train(
    recipe: Path,
    overrides: Overrides = _NONE,
    *,
    out: Path | None = None,
    listener: Listener = _ignore,
) -> dict[str, Any]:
    report = Report()
    plan = _plan(recipe, overrides, report, with_data=True)
    _settle(report, listener)
    return Run(plan, out, listener).train()


def evaluate(
    run: Path,
    data: Path | None = None,
    overrides: Overrides = _NONE,
    *,
    split: str | None = None,
    sums: Sequence[str] = (),
    listener: Listener = _ignore,
) -> dict[str, Any]:
    report = Report()
    saved = SavedModel.open(run, report, overrides.sets, overrides.withs)
    extras = _named_values(saved, "--sum", sums)
    evaluator = Evaluator(saved.model, saved.encoders, list(extras.values()))
    if not evaluator.outputs:
        advice = "add `--sum NAME=EXPRESSION`, or use `nncli predict`"
        raise NncliError("the model has no loss or metric to evaluate", help=advice)
    if data is not None:
        rows = saved.read(data, evaluator.outputs, report, predicting=False)
    else:
        splits = saved.splits(report)
        report.raise_errors()
        split = split or next(name for name in ("test", "valid", "train") if name in splits)
        if split not in splits:
            raise NncliError(f"the run has no `{split}` split", help=suggest(split, splits))
        rows = splits[split]
    _settle(report, listener)
    with computing():
        evaluator.start(saved.runtime(evaluator.outputs, len(rows)), len(rows))
        metrics = evaluator(rows)
    return {
        "data": data and str(data),
        "split": split,
        "rows": len(rows),
        "metrics": metrics,
        "sums": {name: x.tolist() for name, x in zip(extras, evaluator.extra_sums, strict=True)},
    }


def predict(
    run: Path,
    data: Path,
    overrides: Overrides = _NONE,
    *,
    keep: Sequence[str] = (),
    outputs: Sequence[str] = (),
    probabilities: bool = False,
    listener: Listener = _ignore,
) -> prediction.Columns:
    report = Report()
    saved = SavedModel.open(run, report, overrides.sets, overrides.withs)
    asked = _named_values(saved, "--output", outputs)
    readings = [prediction.as_computed(name, value) for name, value in asked.items()]
    readings = readings or prediction.output_readings(saved, probabilities)
    values = [reading.value for reading in readings]
    rows = saved.read(data, values, report, predicting=True, keep=keep)
    _settle(report, listener)
    with computing():
        return prediction.predict(saved, readings, rows)


def open_for_inspection(
    path: Path,
    overrides: Overrides = _NONE,
    *,
    stage: str | None = None,
    data: bool = True,
    listener: Listener = _ignore,
) -> Subject:
    """`path` is a recipe or a run. Without `data`, a run's own files are all that is read."""
    report = Report()
    subject = open_subject(
        path, report, sets=overrides.sets, withs=overrides.withs, stage=stage, with_data=data
    )
    _settle(report, listener)
    return subject


def inspect(
    subject: Subject, *, selectors: Sequence[str] = (), timings: bool = True
) -> dict[str, Any]:
    bench = Bench(subject)
    return describe(subject, selectors, bench.measure() if timings else None) | {
        "trains": bench.graph is not None,
        "batch": bench.rows,
        "engine": bench.engine.name,
        "threads": bench.threads,
        "buffer_bytes": bench.program().arena_bytes,
    }


def diagram(subject: Subject, format: str, *, selectors: Sequence[str] = ()) -> str:
    draw = {"mermaid": diagrams.mermaid, "dot": diagrams.dot}[format]
    return draw(describe(subject, selectors, None))


def trace(
    subject: Subject, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """`rows` are places in the training split. Default: the first batch."""
    return tracing.trace(subject, selectors, rows)


def check_gradients(
    subject: Subject, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """`rows` are places in the training split. Default: a few of the first batch."""
    if subject.plan.recipe.dtype != "float64":
        raise NncliError(
            "differences need float64", help="open it with the setting `dtype=float64`"
        )
    return gradient_check.check_gradients(subject, selectors, rows)


def generated_code(subject: Subject) -> str:
    return Bench(subject).program().code


def _plan(path: Path, overrides: Overrides, report: Report, *, with_data: bool) -> Plan:
    recipe = read_recipe(path, report, sets=overrides.sets, withs=overrides.withs)
    return make_plan(recipe, report, with_data=with_data)


def _settle(report: Report, listener: Listener) -> None:
    """Raise the errors, or pass on the warnings."""
    report.raise_errors()
    for warning in report.diagnostics:
        listener(warning)


def _named_values(saved: SavedModel, option: str, arguments: Sequence[str]) -> dict[str, Value]:
    """From arguments of the form `NAME=EXPRESSION`. A path alone names itself."""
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
            values[name.strip()] = saved.model.expression(name, Item(text, span, stretches=(span,)))
    report.raise_errors()
    return values
