"""This module writes the recipe that `init` drafts for a table, with a comment on each choice."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nncli.drafting.profile import InputColumn, Profile
from nncli.drafting.table_settings import TableSettings
from nncli.drafting.target import TargetColumn
from nncli.drafting.yaml_text import comment, data_lines, scalar
from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.wording import counted

_MAX_ONE_HOT = 100

_Line = tuple[str, str]
"""Some entries of a mapping, and a comment on them, which may be empty."""


def table_text(
    profile: Profile, data: Mapping[str, object], settings: TableSettings | None = None
) -> str:
    """Return the recipe. `data` has the keys that name the tables and say how to read them."""
    target, has_block = profile.target, bool(profile.features)
    names, settings = _NodeNames(target.name), settings or TableSettings.of(profile, "test" in data)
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
        *([_penalty(settings, names["net"])] if has_block else []),
        *_training(settings),
        "search:    # for `nncli search`",
        f"  seconds: {settings.search_seconds}",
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


def _column_names(columns: Iterable[InputColumn]) -> str:
    return ", ".join(scalar(column.name) for column in columns)


def _flow_mapping(key: str, lines: Sequence[_Line]) -> Iterator[str]:
    """Yield `key: {...}` over several lines."""
    for number, (entries, remark) in enumerate(lines, 1):
        start = f"{key}: {{" if number == 1 else " " * (len(key) + 3)
        end = "}" if number == len(lines) else ","
        yield f"{start}{entries}{end}    {remark and comment(remark)}".rstrip()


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
            lists = [(f"columns: [{_column_names(used)}]", "")]
        lists += _listed("categories", profile.having("codes"))
        options = f"normalize: robust, flags: true, bins: {settings.bins}, one_hot: {_MAX_ONE_HOT}"
        yield from _flow_mapping(names["inputs"], [(f"type: features, {options}", ""), *lists])
    prose = profile.having("prose")
    for name, column in zip(names.numbered("text", len(prose)), prose, strict=True):
        own = f"column: {scalar(column.name)}, length: {column.words}, vocabulary: 20000"
        yield f"{name}: {{type: tokens, {own}}}"
    yield from _target(profile.target)


def _listed(key: str, columns: list[InputColumn]) -> Iterator[_Line]:
    """Yield `key: [columns]`, with a line for each reason why the columns are listed."""
    by_reason: dict[str, list[InputColumn]] = {}
    for column in columns:
        by_reason.setdefault(column.reason, []).append(column)
    for number, (reason, alike) in enumerate(by_reason.items(), 1):
        start = f"{key}: [" if number == 1 else " " * (len(key) + 3)
        yield start + _column_names(alike) + "]" * (number == len(by_reason)), reason


def _target(target: TargetColumn) -> Iterator[str]:
    line = f"{flow_yaml(target.name)}: {{type: {target.field}}}"
    if target.task == "regression":
        yield line
        return
    sizes = target.class_sizes
    if target.separator:
        yield "# A blank cell has no label. If it means unlabelled, set `data.blanks: drop`."
    elif sizes.max() > 10 * sizes.min():
        yield "# Some classes are rare. `balance: true` finds more of them, at a cost in accuracy."
    yield f"{line}    # {target.classes}"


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
    block = f"type: table, from: [{values}, {inputs}.quantiles, {inputs}.labels], units: {units}"
    arguments = f"width: {settings.width}, dropout: {settings.dropout}, bins: {settings.bins}"
    arguments += f", lasso: {settings.lasso:.2g}"
    arguments += f", smoothing: {settings.smoothing:.2g}" if settings.smoothing else ""
    yield from _flow_mapping(names["net"], [(block, ""), (arguments, "")])


def _penalty(settings: TableSettings, net: str) -> str:
    ramp = " * minimum(1, 10 * progress)    # at once, it would switch off every column"
    return f"penalty: {net}.penalty{ramp if settings.delays_penalty else ''}"


def _training(settings: TableSettings) -> Iterator[str]:
    length = f"epochs: {settings.epochs}, batch: {settings.batch}, schedule: one_cycle"
    stopping = f"evaluate_every: {settings.evaluate_every}, patience: {settings.patience}"
    optimizer = "optimizer: {type: adamw, lr: 0.01, weight_decay: 0.2, betas: [0.9, 0.95]}"
    return _flow_mapping("train", [(f"{length}, {stopping}", ""), (optimizer, "")])


def _search_space(profile: Profile, settings: TableSettings, net: str) -> Iterator[str]:
    """Yield settings whose trials are good and err differently, since the search averages them."""
    yield f"train.epochs: {{low: {settings.epochs}, high: {3 * settings.epochs}, log: true}}"
    yield "train.patience: [null]    # it would end a longer cycle half-way"
    yield "train.optimizer.lr: {low: 0.005, high: 0.02, log: true}"
    yield "train.optimizer.weight_decay: {low: 0.04, high: 0.4, log: true}"
    if profile.features:
        lasso = settings.lasso
        yield f"model.{net}.activation: [relu, silu]"
        yield f"model.{net}.dropout: [0, {settings.dropout}, {2 * settings.dropout}]"
        yield f"model.{net}.sharpness: {{low: 0.1, high: 1.2, log: true}}"
        yield f"model.{net}.lasso: {{low: {lasso / 8:.1g}, high: {lasso * 2:.2g}, log: true}}"
