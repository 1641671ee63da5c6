"""This module writes the recipe that `init` drafts for a table, with a comment on each choice."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from nncli.drafting.profile import InputColumn, Profile
from nncli.drafting.table_settings import TableSettings
from nncli.drafting.target import TargetColumn
from nncli.drafting.yaml_text import comment, data_lines, scalar
from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.wording import counted

_MAX_ONE_HOT = 100
_SEARCH_SECONDS = 120


def table_text(profile: Profile, data: Mapping[str, object]) -> str:
    """Return the recipe. `data` has the keys that name the tables and say how to read them."""
    target, has_block = profile.target, bool(profile.features)
    names, settings = _NodeNames(target.name), TableSettings.of(profile, "test" in data)
    lines = [
        comment(f"{target.task.capitalize()} of `{target.name}`, drafted by `nncli init`."),
        *(["include: nncli:blocks/table"] if has_block else []),
        *data_lines(data),
        *_split(profile, settings),
        "  fields:",
        *(f"    {line}" for line in _fields(profile, settings, names)),
        "model:",
        *(f"  {line}" for line in _model(profile, settings, names)),
        f"outputs: {{{flow_yaml(target.name)}: {names['net']}}}",
        *([f"penalty: {names['net']}.penalty"] if has_block else []),
        "train:",
        *(f"  {line}" for line in _training(settings)),
        "search:    # for `nncli search`",
        f"  seconds: {_SEARCH_SECONDS}",
        "  space:",
        *(f"    {line}" for line in _search_space(profile, settings, names["net"])),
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


def _split(profile: Profile, settings: TableSettings) -> Iterator[str]:
    if name := profile.group:
        reason = f"The target hardly varies within one `{name}`, so the scores are of unseen ones."
        yield f"  {comment(reason)}"
        yield "  # If you will predict only for those in this table, remove `group`."
        yield f"  group: {scalar(name)}"
    elif profile.having("date"):
        yield "  # To test on the latest rows, add `order: COLUMN` here."
    test = f", test: {settings.test}" if settings.test else ""
    yield f"  split: {{folds: {settings.folds}{test}}}    # each fold trains a member"
    if blanks := len(profile.target.values) - len(profile.target.rows):
        yield f"  blanks: drop    # the target is blank in {counted(blanks, 'row')}"


def _fields(profile: Profile, settings: TableSettings, names: _NodeNames) -> Iterator[str]:
    """Yield the fields: one of features, one of tokens for each prose column, and the target."""
    if used := profile.features:
        for column in profile.inputs:
            if column.gives_away:
                yield comment(f"`{column.name}` gives the target away. Is it known in time?")
        lists = [*_listed("exclude", profile.having("unused"))]
        if any(column.name == profile.group for column in used):  # the default leaves it out
            lists = [f"columns: {_column_list(used)}"]
        lists += _listed("categories", profile.having("codes"))
        options = ["type: features", "normalize: robust", "flags: true", f"bins: {settings.bins}"]
        options.append(f"one_hot: {_MAX_ONE_HOT}")
        if lists:
            yield from [f"{names['inputs']}:", *(f"  {line}" for line in options + lists)]
        else:
            yield f"{names['inputs']}: {{{', '.join(options)}}}"
    prose = profile.having("prose")
    for name, column in zip(names.numbered("text", len(prose)), prose, strict=True):
        own = f"column: {scalar(column.name)}, length: {column.words}, vocabulary: 20000"
        yield f"{name}: {{type: tokens, {own}}}"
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


def _model(profile: Profile, settings: TableSettings, names: _NodeNames) -> Iterator[str]:
    """Yield the nodes: the `table` block on the features and the pooled words."""
    target, prose, inputs = profile.target, profile.having("prose"), names["inputs"]
    parts = [inputs] if profile.features else []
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
    if not profile.features:
        yield f"{names['net']}: {{type: dense, units: {units}, init: zeros}}"
        return
    values = inputs if len(parts) == 1 else names["joined"]
    sizes = f"width: {settings.width}, dropout: {settings.dropout}, bins: {settings.bins}"
    penalties = f"lasso: {settings.lasso:.2g}"
    penalties += f", smoothing: {settings.smoothing:.2g}" if settings.smoothing else ""
    yield f"{names['net']}: {{type: table, from: [{values}, {inputs}.quantiles, {inputs}.labels],"
    yield f"{' ' * len(names['net'])}   units: {units}, {sizes}, {penalties}}}"


def _training(settings: TableSettings) -> Iterator[str]:
    yield f"epochs: {settings.epochs}"
    yield f"batch: {settings.batch}"
    yield "optimizer: {type: adamw, lr: 0.01, weight_decay: 0.2, betas: [0.9, 0.95]}"
    yield "schedule: one_cycle"
    yield f"evaluate_every: {settings.evaluate_every}"
    yield f"patience: {settings.patience}    # stop when validation stalls, and keep the best"


def _search_space(profile: Profile, settings: TableSettings, net: str) -> Iterator[str]:
    yield "train.optimizer.lr: {low: 0.003, high: 0.03, log: true}"
    yield "train.optimizer.weight_decay: {low: 0.02, high: 0.6, log: true}"
    if profile.features:
        width, lasso = settings.width, settings.lasso
        yield f"model.{net}.width: [{width}, {2 * width}]"
        yield f"model.{net}.activation: [relu, silu]"
        yield f"model.{net}.dropout: {{low: 0, high: 0.25}}"
        yield f"model.{net}.sharpness: {{low: 0.05, high: 1.5, log: true}}"
        yield f"model.{net}.lasso: {{low: {lasso / 8:.1g}, high: {lasso * 4:.1g}, log: true}}"
