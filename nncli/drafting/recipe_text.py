"""This module writes the YAML text of a drafted recipe, with a comment on each choice."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping

from nncli.diagnostics import printable
from nncli.drafting.profile import InputColumn, Profile
from nncli.drafting.target import TargetColumn
from nncli.recipe.yaml_io import flow_yaml
from nncli.wording import counted

_LONG_EPOCH = 1000  # steps


def recipe_text(profile: Profile, table: str, reading: Mapping[str, object]) -> str:
    """Return the recipe. `table` is the data's path, and `reading` has further keys of `data`."""
    target = profile.target
    names = _NodeNames(target.name)
    lines = [
        _comment(f"{target.task.capitalize()} of `{target.name}`, drafted by `nncli init`."),
        "data:",
        f"  train: {_value(table)}",
        *(f"  {key}: {_value(value)}" for key, value in reading.items()),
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


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def _value(value: object) -> str:
    """Return a scalar as YAML, with `$` escaped."""
    return flow_yaml(value.replace("$", "$$") if isinstance(value, str) else value)


def _column_list(columns: Iterable[InputColumn]) -> str:
    return f"[{', '.join(_value(column.name) for column in columns)}]"


def _split(profile: Profile) -> Iterator[str]:
    share = 0.15 if len(profile.target.rows) < 200_000 else 0.05
    if name := profile.group:
        reason = f"The target hardly varies within one `{name}`, so the scores are of unseen ones."
        yield f"  {_comment(reason)}"
        yield "  # If you will predict only for those in this table, remove `group`."
        yield f"  group: {_value(name)}"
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
                yield f"  {_comment(question)}"
        if any(column.name == profile.group for column in used):  # the default leaves it out
            yield f"  columns: {_column_list(used)}"
        else:
            yield from (f"  {line}" for line in _listed("exclude", profile.having("unused")))
        yield from (f"  {line}" for line in _listed("categories", profile.having("codes")))
    prose = profile.having("prose")
    for name, column in zip(names.numbered("text", len(prose)), prose, strict=True):
        options = f"column: {_value(column.name)}, length: {column.words}, vocabulary: 20000"
        yield f"{name}: {{type: tokens, {options}}}"
    yield from _target(profile.target)


def _listed(key: str, columns: list[InputColumn]) -> Iterator[str]:
    """Yield `key: [columns]`, with a line for each reason why the columns are listed."""
    by_reason: dict[str, list[InputColumn]] = {}
    for column in columns:
        by_reason.setdefault(column.reason, []).append(column)
    if len(by_reason) == 1:
        yield f"{key}: {_column_list(columns)}    {_comment(columns[0].reason)}"
    elif columns:
        yield f"{key}: ["
        for reason, alike in by_reason.items():
            yield f"  {_column_list(alike)[1:-1]},    {_comment(reason)}"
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
