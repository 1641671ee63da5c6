"""This module reads the data for `init`, has a recipe drafted for it, and checks that draft."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nncli.data.cache import DataCache
from nncli.data.markers import suspected_marker
from nncli.diagnostics import NncliError, Report
from nncli.drafting.base_model import BaseModelInfo
from nncli.drafting.forecaster import forecaster_text
from nncli.drafting.profile import InitOptions, Profile, profile_table
from nncli.drafting.series_profile import SeriesProfile, profile_series
from nncli.drafting.table_recipe import table_text
from nncli.drafting.tuning_profile import TuningProfile, profile_for_model
from nncli.drafting.tuning_recipe import head_text, lora_text
from nncli.drafting.tuning_settings import HeadSettings, LoraSettings
from nncli.recipe.data_options import READING_KEYS, DataOptions
from nncli.recipe.overrides import Overrides
from nncli.recipe.recipe import recipe_from_text
from nncli.sources.columns.column import Column
from nncli.sources.formats.arrays import ArraySource
from nncli.sources.opening import open_source
from nncli.sources.source import Source
from nncli.training.plan import Plan, make_plan

_BARE_RECIPE = "data: {train: table.csv, fields: {x: {type: features}}}\nmodel: {y: x}"


@dataclass(frozen=True)
class Draft:
    """A `Draft` holds a drafted recipe's path, its text, and the profile that it came from."""

    path: Path
    text: str
    profile: Profile | SeriesProfile | TuningProfile


def draft_recipe(
    table: Path, init_options: InitOptions, path: Path, options: DataOptions, report: Report
) -> Draft:
    """Profile `table` and return a recipe for it, without writing any file.

    `path` is where the recipe will be, and `options` say how to read a table.
    """
    from nncli.sources.formats.tables import TableSource  # Arrow is slow to import

    table = Path(os.path.abspath(table))  # noqa: PTH100 (links keep their names)
    data: dict[str, object] = {"train": path_from(path.parent, table)}
    if init_options.test:
        data["test"] = path_from(path.parent, init_options.test)
    data |= {key: getattr(options, key) for key in READING_KEYS if key in options.model_fields_set}
    wanted = [init_options.target, *init_options.exclude, *init_options.categories]
    wanted = list(filter(None, [*wanted, init_options.time or "", init_options.group or ""]))
    source = open_source(table, options, report, [] if table.is_dir() else wanted)
    if init_options.model:
        return _tuning_draft(path, source, data, init_options, report)
    if not isinstance(source, TableSource | ArraySource):
        raise NncliError(
            f"{source.name} is not a table",
            help="for a table in a .txt file, add `--set 'data.separator=\"\\t\"'`; for text "
            "and images, add `--model`, or start from an example: `nncli init --list`",
        )
    if options.missing is None and (marker := suspected_marker(_columns(source, init_options))):
        raise NncliError.of([marker])
    profile: Profile | SeriesProfile
    if init_options.is_forecast:
        profile = profile_series(source, init_options, options, report)
        text = forecaster_text(profile, data)
    else:
        profile = profile_table(source, init_options, report)
        text = table_text(profile, data)
    _checked_plan(text, path, report)
    return Draft(path, text, profile)


def _columns(source: Source, init_options: InitOptions) -> Iterator[Column]:
    """Yield the columns whose numbers the draft may read."""
    unread = set(map(source.spelling, [*init_options.exclude, *init_options.categories]))
    for name in [init_options.target] if init_options.is_forecast else source.data_names():
        with suppress(NncliError):  # profiling reports it
            if name not in unread:
                yield source.column(name)


def _tuning_draft(
    path: Path, source: Source, data: dict[str, object], init_options: InitOptions, report: Report
) -> Draft:
    """Draft a recipe for a pretrained model. A first try gives the plan to size it by."""
    if init_options.is_forecast or init_options.categories:
        flags = "`--time`, `--group`, `--horizon` or `--category`"
        raise NncliError(f"`--model` doesn't go with {flags}", help="leave one of them out")
    assert init_options.model
    base = BaseModelInfo.read(init_options.model)
    profile = profile_for_model(source, base, init_options)
    name = base.source if isinstance(base.source, str) else path_from(path.parent, base.source)
    cache, first_report = DataCache(sys.maxsize), Report()
    if profile.target:
        first = head_text(profile, data, name, HeadSettings())
    else:
        first = lora_text(profile, data, name, LoraSettings())
    plan = _checked_plan(first, path, first_report, cache)
    first_report.raise_errors()
    assert plan
    if profile.target:
        settings = HeadSettings.of(profile, plan, "test" in data)
        text = head_text(profile, data, name, settings)
        profile = replace(profile, notes=(*profile.notes, settings.reason))
    else:
        text = lora_text(profile, data, name, LoraSettings.of(plan))
    _checked_plan(text, path, report, cache)
    return Draft(path, text, profile)


def _checked_plan(
    text: str, path: Path, report: Report, cache: DataCache | None = None
) -> Plan | None:
    """Check a recipe against its data. Its errors go into `report`."""
    checked, plan = Report(), None
    with checked.catching():
        recipe = recipe_from_text(text, path.name, path.absolute().parent, checked)
        plan = make_plan(recipe, checked, with_data=True, cache=cache)
    for diagnostic in checked.diagnostics:
        report.add(replace(diagnostic, span=None))  # its file is yet to be written
    return plan


def recipe_name(table: Path) -> str:
    name = Path(os.path.abspath(table)).name.removesuffix(".gz")  # noqa: PTH100
    return Path(name).stem.translate(dict.fromkeys(map(ord, "*?[]"))).strip("-_.") or "recipe"


def recipe_path(table: Path, out: Path | None) -> Path:
    """Return the recipe's path, from `--out` or the table's name. It must not exist yet."""
    path = out or Path()
    if path.suffix.lower() not in (".yaml", ".yml"):
        if path.suffix and not path.is_dir():
            raise NncliError(f"{path} is not a name for a recipe", help="end it in .yaml")
        path /= f"{recipe_name(table)}.yaml"
    if path.exists():
        raise NncliError(f"{path} exists already", help="remove it, or give another with `--out`")
    return path


def reading_options(sets: Sequence[str]) -> DataOptions:
    """Return data options that hold the `--set` arguments, checked as in any recipe."""
    allowed = [f"data.{key}" for key in READING_KEYS]
    for argument in sets:
        if (key := argument.partition("=")[0].strip()) not in allowed:
            raise NncliError(
                f"`init` can't set `{key}`",
                help=f"it takes {', '.join(allowed)}; change the rest in the recipe that it writes",
            )
    report = Report()
    recipe = recipe_from_text(_BARE_RECIPE, "init", Path.cwd(), report, Overrides(sets))
    report.raise_errors()
    assert recipe.data
    return recipe.data


def path_from(folder: Path, table: Path) -> str:
    """Return the table's path, relative to `folder` if they are near enough to move together."""
    table = Path(os.path.abspath(table))  # noqa: PTH100
    shared = set(table.parents) & {folder.absolute(), *folder.absolute().parents[:2]}
    is_close = any(each.name for each in shared)  # more than a root in common
    text = Path(os.path.relpath(table, folder) if is_close else table).as_posix()
    return f"./{text}" if text.startswith("~") else text
