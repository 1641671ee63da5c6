"""This module drafts a recipe for a table, with a comment on each choice, and checks the draft."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nncli.diagnostics import NncliError, Report
from nncli.drafting.forecaster import forecaster_text
from nncli.drafting.profile import InitOptions, InputColumn, Profile, profile_table
from nncli.drafting.series_profile import SeriesProfile, profile_series
from nncli.drafting.target import TargetColumn
from nncli.drafting.yaml_text import comment, data_lines, scalar
from nncli.recipe.data_options import READING_KEYS, DataOptions
from nncli.recipe.overrides import Overrides
from nncli.recipe.recipe import recipe_from_text
from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.sources.formats.arrays import ArraySource
from nncli.sources.opening import open_source
from nncli.training.plan import make_plan
from nncli.wording import counted

_LONG_EPOCH = 1000  # steps
_BARE_RECIPE = "data: {train: table.csv, fields: {x: {type: features}}}\nmodel: {y: x}"


@dataclass(frozen=True)
class Draft:
    """A `Draft` holds a drafted recipe's path, its text, and the profile that it came from."""

    path: Path
    text: str
    profile: Profile | SeriesProfile


def draft_recipe(
    table: Path, init_options: InitOptions, out: Path | None, sets: Sequence[str], report: Report
) -> Draft:
    """Profile `table` and return a recipe for it, without writing any file.

    `sets` may give the keys that say how to read a table.
    """
    from nncli.sources.formats.tables import TableSource  # Arrow is slow to import

    path = _recipe_path(table, out)
    options = _reading_options(sets)
    table = Path(os.path.abspath(table))  # noqa: PTH100 (links keep their names)
    wanted = [init_options.target, *init_options.exclude, *init_options.categories]
    wanted += filter(None, [init_options.time, init_options.group])
    source = open_source(table, options, report, wanted)
    if not isinstance(source, TableSource | ArraySource):
        raise NncliError(
            f"{source.name} is not a table",
            help="for a table in a .txt file, add `--set 'data.separator=\"\\t\"'`; for text "
            "and images, start from an example: `nncli init --list`",
        )
    data: dict[str, object] = {"train": _path_from(path.parent, table)}
    if init_options.test:
        data["test"] = _path_from(path.parent, Path(os.path.abspath(init_options.test)))  # noqa: PTH100
    data |= {key: getattr(options, key) for key in READING_KEYS if key in options.model_fields_set}
    profile: Profile | SeriesProfile
    if init_options.is_forecast:
        profile = profile_series(source, init_options, options, report)
        text = forecaster_text(profile, data)
    else:
        profile = profile_table(source, init_options, report)
        text = _recipe_text(profile, data)

    checked = Report()
    with checked.catching():
        recipe = recipe_from_text(text, path.name, path.absolute().parent, checked)
        make_plan(recipe, checked, with_data=True)
    for diagnostic in checked.diagnostics:
        report.add(replace(diagnostic, span=None))  # its file is yet to be written
    return Draft(path, text, profile)


def _recipe_path(table: Path, out: Path | None) -> Path:
    """Return the recipe's path, from `--out` or the table's name. It must not exist yet."""
    stem = Path(table.name.removesuffix(".gz")).stem.translate(dict.fromkeys(map(ord, "*?[]")))
    path = out or Path()
    if path.suffix.lower() not in (".yaml", ".yml"):
        if path.suffix and not path.is_dir():
            raise NncliError(f"{path} is not a name for a recipe", help="end it in .yaml")
        path /= f"{stem.strip('-_.') or 'recipe'}.yaml"
    if path.exists():
        raise NncliError(f"{path} exists already", help="remove it, or give another with `--out`")
    return path


def _reading_options(sets: Sequence[str]) -> DataOptions:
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


def _path_from(folder: Path, table: Path) -> str:
    """Return the table's path, relative to `folder` if they are near enough to move together."""
    shared = set(table.parents) & {folder.absolute(), *folder.absolute().parents[:2]}
    is_close = any(each.name for each in shared)  # more than a root in common
    text = Path(os.path.relpath(table, folder) if is_close else table).as_posix()
    return f"./{text}" if text.startswith("~") else text


def _recipe_text(profile: Profile, data: Mapping[str, object]) -> str:
    """Return the recipe. `data` has the keys that name the tables and say how to read them."""
    target = profile.target
    names = _NodeNames(target.name)
    lines = [
        comment(f"{target.task.capitalize()} of `{target.name}`, drafted by `nncli init`."),
        *data_lines(data),
        *_split(profile),
        "  fields:",
        *(f"    {line}" for line in _fields(profile, names)),
        "model:",
        *(f"  {line}" for line in _model(profile, names)),
        f"outputs: {{{flow_yaml(target.name)}: {names['result']}}}",
        "train:",
        *(f"  {line}" for line in _training(len(target.rows), names)),
    ]
    return "\n".join(lines) + "\n"


class _NodeNames:
    """This gives names to fields and nodes, and changes one that would be the target's."""

    def __init__(self, target: str) -> None:
        self._target = target

    def __getitem__(self, wanted: str) -> str:
        return f"{wanted}_" if wanted == self._target else wanted

    def numbered(self, wanted: str, count: int) -> list[str]:
        """Return `count` names, which are numbered if there are several."""
        return [self[wanted]] if count == 1 else [self[f"{wanted}{n + 1}"] for n in range(count)]


def _column_list(columns: Iterable[InputColumn]) -> str:
    return f"[{', '.join(scalar(column.name) for column in columns)}]"


def _split(profile: Profile) -> Iterator[str]:
    share = 0.15 if len(profile.target.rows) < 200_000 else 0.05
    if name := profile.group:
        reason = f"The target hardly varies within one `{name}`, so the scores are of unseen ones."
        yield f"  {comment(reason)}"
        yield "  # If you will predict only for those in this table, remove `group`."
        yield f"  group: {scalar(name)}"
    elif profile.having("date"):
        yield "  # To test on the latest rows, add `order: COLUMN` here."
    yield f"  split: {{valid: {share}, test: {share}}}"
    if blanks := len(profile.target.values) - len(profile.target.rows):
        yield f"  blanks: drop    # the target is blank in {counted(blanks, 'row')}"


def _fields(profile: Profile, names: _NodeNames) -> Iterator[str]:
    """Yield the fields: one of features, one of tokens for each prose column, and the target."""
    if used := profile.having("number", "date", "text", "codes"):
        yield f"{names['inputs']}:"
        yield "  type: features    # numbers are standardised, text is one-hot, dates are expanded"
        for column in profile.inputs:
            if column.gives_away:
                question = f"`{column.name}` gives the target away. Is it known in time?"
                yield f"  {comment(question)}"
        if any(column.name == profile.group for column in used):  # the default leaves it out
            yield f"  columns: {_column_list(used)}"
        else:
            yield from (f"  {line}" for line in _listed("exclude", profile.having("unused")))
        yield from (f"  {line}" for line in _listed("categories", profile.having("codes")))
    prose = profile.having("prose")
    for name, column in zip(names.numbered("text", len(prose)), prose, strict=True):
        options = f"column: {scalar(column.name)}, length: {column.words}, vocabulary: 20000"
        yield f"{name}: {{type: tokens, {options}}}"
    yield from _target(profile.target)


def _listed(key: str, columns: list[InputColumn]) -> Iterator[str]:
    """Yield `key: [columns]`, with a line for each reason why the columns are listed."""
    by_reason: dict[str, list[InputColumn]] = {}
    for column in columns:
        by_reason.setdefault(column.reason, []).append(column)
    if len(by_reason) == 1:
        yield f"{key}: {_column_list(columns)}    {comment(columns[0].reason)}"
    elif columns:
        yield f"{key}: ["
        for reason, alike in by_reason.items():
            yield f"  {_column_list(alike)[1:-1]},    {comment(reason)}"
        yield "]"


def _target(target: TargetColumn) -> Iterator[str]:
    key = flow_yaml(target.name)
    if target.task == "regression":
        yield f"{key}: {{type: number, normalize: standard}}"
        return
    sizes = target.class_sizes
    if sizes.max() > 10 * sizes.min():
        yield "# Some classes are rare. `balance: true` finds more of them, at a cost in accuracy."
    yield f"{key}: {{type: category}}    # {len(sizes):,} classes"


def _model(profile: Profile, names: _NodeNames) -> Iterator[str]:
    """Yield the nodes: a linear model plus a network, on the features and the pooled words."""
    target, prose = profile.target, profile.having("prose")
    parts = [names["inputs"]] if profile.having("number", "date", "text", "codes") else []
    stems = (names.numbered(stem, len(prose)) for stem in ("text", "words", "gist"))
    for text, words, gist in zip(*stems, strict=True):
        start = "init: {type: normal, std: 0.1}"
        yield f"{words}: {{type: embedding, from: {text}, units: 64, {start}}}"
        yield f"{gist}: sum({words} * ({text} > 0)[:, None], axis=0) / sqrt({text}.length + 1)"
        parts.append(gist)
    if len(parts) > 1:
        yield f"{names['joined']}: concat({', '.join(parts)})"
    units = "1"
    if target.has_classes:
        is_plain = re.fullmatch(r"[^\W\d]\w*", target.name)
        units = f"${target.name}.classes" if is_plain else str(len(target.class_sizes))
    deep, linear = names["deep"], names["linear"]
    source = parts[0] if len(parts) == 1 else names["joined"]
    yield f"{names['hidden']}: {{type: dense, units: 128, activation: silu, repeat: 2}}"
    yield f"{deep}: {{type: dense, units: {units}, init: zeros}}"
    yield f"{linear}: {{type: dense, from: {source}, units: {units}, bias: false, init: zeros}}"
    yield f"{names['result']}: {linear} + {deep}    # the network learns what a linear model misses"


def _training(rows: int, names: _NodeNames) -> Iterator[str]:
    batch = 2 ** min(max(round(math.log2(rows) / 2), 5), 9)
    yield "epochs: 200"
    yield f"batch: {batch}"
    yield "optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.1}"
    yield f"lr_scale: {{{names['linear']}: 5}}"
    yield f"decay_scale: {{{names['linear']}: 0}}"
    yield "schedule: {type: plateau, factor: 0.3, patience: 5}"
    if rows > _LONG_EPOCH * batch:
        yield f"evaluate_every: {_LONG_EPOCH}"
    yield "patience: 20    # stop when validation stalls, and keep the best weights"
