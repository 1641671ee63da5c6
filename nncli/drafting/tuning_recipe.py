"""This module writes the recipes that `init --model` drafts, with a comment on each choice."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping

from nncli.drafting.target import TargetColumn
from nncli.drafting.tuning_profile import TuningProfile
from nncli.drafting.tuning_settings import BATCH, FOLDS, SPREAD, HeadSettings, LoraSettings
from nncli.drafting.yaml_text import comment, data_lines, scalar
from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.wording import counted

_NODES = ("text", "image", "encoder", "joined", "scaled", "head")


def lora_text(
    profile: TuningProfile, data: Mapping[str, object], base: str, settings: LoraSettings
) -> str:
    """Return the recipe for a language model. `base` is its source as the recipe names it."""
    keys = {"answer": ("prompt", "answer"), "chat": ("chat",)}.get(profile.form, ("column",))
    columns = (f", {key}: {scalar(x)}" for key, x in zip(keys, profile.columns, strict=False))
    scored = "every token" if profile.form == "document" else "the answers and their end token"
    lines = [
        *_opening(profile, data, base),
        f"  split: {{valid: {min(0.1, 500 / (profile.rows or 1)):.2g}}}",
        "  fields:",
        f"    text: {{type: tokens, tokenizer: $base{''.join(columns)}}}",
        "model:",
        "  lm: {type: pretrained, source: $base, from: text}",
        f"outputs: {{text: lm.logits}}    # the loss is on {scored}",
        "lora: {targets: [lm], rank: 8, alpha: 16}    # only the adapters train",
        "train:",
        f"  epochs: {settings.epochs}",
        f"  batch: {settings.batch}",
        "  optimizer: {type: adamw, lr: 5e-4}",
        f"  schedule: {{type: linear, warmup: {settings.warmup}}}",
        "  clip: 1",
        "  keep: last    # the rate falls to 0, and a checkpoint then holds no second copy",
    ]
    return "\n".join(lines) + "\n"


def head_text(
    profile: TuningProfile, data: Mapping[str, object], base: str, settings: HeadSettings
) -> str:
    """Return the recipe for a classifier or regressor on an encoder."""
    target = profile.target
    assert target
    name = _field_name(target)
    lines = [
        *_opening(profile, data, base),
        f"  {_split(profile, settings)}",
        "  fields:",
        *(f"    {line}" for line in _fields(profile, target, name)),
        "model:",
        *(f"  {line}" for line in _encoder(profile, settings)),
        f"  head: {{type: dense, units: {f'${name}.classes' if target.has_classes else 1}, "
        "init: zeros}",
        f"outputs: {{{flow_yaml(name)}: head}}",
    ]
    if settings.epochs and target.has_classes and not target.separator:
        lines.append(f"loss: cross_entropy(head, {name}, smoothing=0.1)")
    lines += [comment(settings.reason), "train:"]
    if settings.epochs:
        lines += ["  stages:", "    head:", *(f"      {x}" for x in _fitting(target, settings))]
        lines += ["    whole:", *(f"      {x}" for x in _tuning(target, name, settings))]
    else:
        lines += (f"  {line}" for line in _fitting(target, settings))
    return "\n".join(lines) + "\n"


def _opening(profile: TuningProfile, data: Mapping[str, object], base: str) -> Iterator[str]:
    yield comment(f"{profile.title}, drafted by `nncli init`.")
    if profile.left_out:
        yield comment(profile.omission)
    yield f"vars: {{base: {scalar(base)}}}"
    yield from data_lines(data)
    if profile.group:
        yield f"  group: {scalar(profile.group)}    # so the scores are of unseen ones"
    if profile.blanks:
        yield f"  blanks: drop    # {counted(profile.blanks, 'row')}"


def _field_name(target: TargetColumn) -> str:
    """Return the target's name, changed if an expression could not read it or a node has it."""
    name = re.sub(r"\W+", "_", target.name, flags=re.ASCII).strip("_")
    name = name if name[:1].isalpha() else f"target{name and '_'}{name}"
    return f"{name}_" if name in _NODES or keyword.iskeyword(name) else name


def _split(profile: TuningProfile, settings: HeadSettings) -> str:
    if not settings.epochs:
        folds = min(FOLDS, max(2, (profile.groups or profile.rows) // 4))
        return f"split: {{folds: {folds}}}    # each trains a head, and scores it"
    test = f", test: {settings.test:.2g}" if settings.test else ""
    return f"split: {{valid: {settings.valid:.2g}{test}}}"


def _fields(profile: TuningProfile, target: TargetColumn, name: str) -> Iterator[str]:
    def column(field: str, *names: str) -> str:
        if len(names) > 1:
            return f", columns: [{', '.join(map(scalar, names))}]"
        return "" if names == (field,) else f", column: {scalar(*names)}"

    if profile.form == "pictures":
        yield f"image: {{type: image, preprocessor: $base{column('image', *profile.columns)}}}"
    else:
        yield f"text: {{type: tokens, tokenizer: $base{column('text', *profile.columns)}}}"
    yield f"{flow_yaml(name)}: {{type: {target.field}{column(name, target.name)}}}"


def _encoder(profile: TuningProfile, settings: HeadSettings) -> Iterator[str]:
    base, vector = profile.base, "encoder.pooled"
    # Without training for it, a first token says less about a text than the mean of all does.
    pooling = "" if base.takes_pictures or base.is_sentence_model else ", pooling: mean"
    yield f"encoder: {{type: pretrained, source: $base{pooling}}}"
    if base.takes_pictures and base.family.pooling == "first":
        yield "joined: concat(encoder[0], mean(encoder[1:], axis=0))    # class token and patches"
        vector = "joined"
    why = f"to a spread of {SPREAD}, which `weight_decay` suits"
    yield f"scaled: {vector} * {float(f'{settings.scale:.2g}'):g}    # {why}"


def _fitting(target: TargetColumn, settings: HeadSettings) -> Iterator[str]:
    kind = "logistic" if target.has_classes else "ridge"
    yield f"freeze: [encoder]    # a {kind} regression on outputs that are computed once"
    yield "steps: 100"
    yield "batch: all"
    yield f"optimizer: {{type: lbfgs, weight_decay: {settings.weight_decay:.2g}}}"
    yield "decay_scale: {head.bias: 0}"
    yield "evaluate_every: 25"
    yield "keep: last"


def _tuning(target: TargetColumn, name: str, settings: HeadSettings) -> Iterator[str]:
    yield "freeze: [type=embedding]"
    yield f"epochs: {settings.epochs}"
    yield f"batch: {BATCH}"
    yield f"optimizer: {{type: adamw, lr: {settings.lr:.2g}}}"
    yield "lr_scale: {head: 10}"
    yield f"schedule: {{type: linear, warmup: {settings.warmup}}}"
    yield "clip: 1"
    if target.separator:
        yield f"monitor: {name}.micro_f1"
    elif target.has_classes:
        sizes = target.class_sizes
        yield f"monitor: {name}.{'f1' if sizes.max() > 10 * sizes.min() else 'accuracy'}"
    yield "evaluate_at_start: true    # so the result is never worse than the head alone"
