"""This module is the Python API that `nncli` exports. Unlike the rest of `api`, it is stable."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

from nncli.api import recipes, results
from nncli.api.arguments import (
    Data,
    FileName,
    Files,
    GivenRecipe,
    files_of,
    overrides_of,
    path_of,
    paths,
    recipe_source,
    splits_of,
    supplying,
    warn,
)
from nncli.api.arguments import NncliWarning as NncliWarning
from nncli.api.drafted_recipe import DraftedRecipe as DraftedRecipe
from nncli.api.notebook_progress import NotebookProgress, is_in_notebook
from nncli.api.run import Run as Run
from nncli.diagnostics import Diagnostic, NncliError, Report, suggest
from nncli.model.layer_types.plugins import load_files
from nncli.recipe.overrides import Overrides
from nncli.recipe.tree import Item
from nncli.training.events import Evaluated, Event, TrialEnded, ignore

OnRecord = Callable[[dict[str, Any]], object]
Columns = str | int | Iterable[str | int] | None
_TASKS = ("classification", "regression")


def train(
    recipe: GivenRecipe,
    out: FileName | None = None,
    *,
    data: Data | None = None,
    settings: Mapping[str, Any] | None = None,
    merge: Files = (),
    plugins: Files = (),
    resume: bool = False,
    track: str | Sequence[str] | None = (),
    progress: bool = True,
    on_evaluation: OnRecord | None = None,
) -> Run:
    """Train a recipe, which is a file or a dict, into a run folder, as `nncli train` does.

    `data` is the training rows, or a dict of splits. The run folder keeps those that are in memory.
    `settings` is `--set`, as in `{"train.epochs": 5}`, and `merge` is `--with`. `progress` shows
    only in a notebook. `on_evaluation` gets each line of `metrics.jsonl` as it is written.
    """
    inputs = recipe, data, overrides_of(settings, merge), plugins
    options = {"resume": resume, "track": _names(track)}
    return _run(recipes.train, inputs, out, progress, Evaluated, on_evaluation, options)


def search(
    recipe: GivenRecipe,
    out: FileName | None = None,
    *,
    data: Data | None = None,
    settings: Mapping[str, Any] | None = None,
    merge: Files = (),
    plugins: Files = (),
    resume: bool = False,
    track: str | Sequence[str] | None = (),
    progress: bool = True,
    on_trial: OnRecord | None = None,
) -> Run:
    """Search a recipe's settings into a run folder, as `nncli search` does.

    `on_trial` gets each line of `trials.jsonl` as it is written. The rest is as for `train`.
    """
    inputs = recipe, data, overrides_of(settings, merge), plugins
    options = {"resume": resume, "track": _names(track)}
    return _run(recipes.search, inputs, out, progress, TrialEnded, on_trial, options)


def _run(
    command: Callable[..., Mapping[str, Any]],
    inputs: tuple[GivenRecipe, Data | None, Overrides, Files],
    out: FileName | None,
    progress: bool,
    kind: type[Evaluated | TrialEnded],
    on_record: OnRecord | None,
    options: Mapping[str, Any],
) -> Run:
    """Run `command` on the `inputs` of `_arguments`, and pass on the records of one kind."""

    def callback(event: Event) -> None:
        warn(event)
        show(event)
        if on_record and isinstance(event, kind):
            on_record(event.record)

    folder = None if out is None else path_of(out, "out")
    with NotebookProgress() if progress and is_in_notebook() else nullcontext(ignore) as show:
        with _arguments(*inputs) as arguments:
            summary = command(*arguments, out=folder, callback=callback, **options)
        if "signal" in summary:  # training deferred it until its work was saved
            signal.raise_signal(summary["signal"])
    return load(summary["run"])


@contextmanager
def _arguments(
    recipe: GivenRecipe, data: Data | None, overrides: Overrides, plugins: Files
) -> Iterator[tuple[Path | Item, Overrides]]:
    """Yield a command's recipe and overrides. A draft brings the rows that nothing else names."""
    load_files(paths(plugins))
    source, splits = recipe_source(recipe), splits_of(data)
    if isinstance(recipe, DraftedRecipe):
        source, splits = recipe_source(recipe, recipe.name), {**recipe.rows(overrides), **splits}
    with supplying(splits, source, overrides) as overrides:
        yield source, overrides


def load(run: FileName, *, settings: Mapping[str, Any] | None = None, plugins: Files = ()) -> Run:
    """Open a run folder, its `model.safetensors`, or a pretrained language model."""
    load_files(paths(plugins))
    return Run(Path(run), results.open_run(Path(run), overrides_of(settings), warn))


def validate(
    recipe: GivenRecipe,
    *,
    data: Data | bool = True,
    settings: Mapping[str, Any] | None = None,
    merge: Files = (),
    plugins: Files = (),
) -> list[Diagnostic]:
    """Return every error and warning of a recipe, with its own data or with `data`.

    With `data=False`, no data file is opened.
    """
    load_files(paths(plugins))
    report, given = Report(), None if isinstance(data, bool) else data
    with report.catching(), _arguments(recipe, given, overrides_of(settings, merge), ()) as found:
        return recipes.validate(*found, data=data is not False)
    return report.diagnostics


def init(
    data: Data,
    target: str | int | None = None,
    *,
    model: FileName | None = None,
    task: Literal["classification", "regression"] | None = None,
    exclude: Columns = (),
    categories: Columns = (),
    test: Data | None = None,
    time: str | int | None = None,
    group: str | int | None = None,
    horizon: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> DraftedRecipe:
    """Draft a recipe for `data`, with the options of `nncli init`. No file is written."""
    from nncli.drafting.draft import draft_recipe, reading_options, recipe_name
    from nncli.drafting.profile import InitOptions

    if target is None and model is None:
        raise TypeError("give the `target` column, or a `model` to tune")
    if isinstance(target, Iterable) and not isinstance(target, str | tuple):
        message = f"`target` is a `{type(target).__name__}`, where one column's name belongs"
        raise NncliError(message, help='put it in the table, as in `init(X.assign(y=y), "y")`')
    if task not in (None, *_TASKS):
        raise NncliError(f"there is no task `{task}`", help=suggest(str(task), _TASKS))
    splits = {"test": test, **splits_of(data)}
    splits = {split: rows for split, rows in splits.items() if rows is not None}
    if "train" not in splits or "valid" in splits:
        advice = "give it `train`, and perhaps `test`; the draft takes its own validation rows"
        raise NncliError("`init` can't draft for these splits", help=advice)
    in_memory = {k: x for k, x in splits.items() if not isinstance(x, str | os.PathLike)}
    report, options = Report(), reading_options(overrides_of(settings).sets)
    with files_of(splits, options) as files:
        table = files["train"]
        assert table
        columns = _text(target) or "", task, _names(exclude), _names(categories)
        series = _text(time), _text(group), horizon
        init_options = InitOptions(*columns, files.get("test"), *series, _text(model))
        # Seen from the root, every path is absolute, and so outlasts a change of folder.
        name = "recipe" if "train" in in_memory else recipe_name(table)
        draft = draft_recipe(table, init_options, Path(os.sep, name), options, report)
    report.flush(warn)
    return DraftedRecipe(draft.text, name, in_memory)


def _names(columns: Columns) -> list[str]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [] if columns is None else [str(columns)]
    return list(map(str, columns))


def _text(value: object) -> str | None:
    return None if value is None else str(value)
