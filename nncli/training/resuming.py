"""What makes a run the same run: for `--resume`, and between the ranks of one."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nncli import __version__
from nncli.data.dataset import Rows
from nncli.diagnostics import Diagnostic, NncliError, Span
from nncli.inference.row_hashes import fed_fields, field_hash, is_sampled
from nncli.recipe.data_options import SPLITS
from nncli.recipe.recipe import ORDERED
from nncli.storage.file_format import FORMAT
from nncli.training.execution import ExecutionConfig
from nncli.training.plan import Plan
from nncli.training.resolved import resolved_settings

_ABSENT = object()


@dataclass(frozen=True)
class RunIdentity:
    settings: dict[str, Any]
    """The resolved recipe, without its lengths, its files' paths and what changes only speed."""
    lengths: dict[str, int]
    """Each stage's steps."""
    data: dict[str, str]
    """A hash of each field of each split."""

    @classmethod
    def of(cls, plan: Plan, execution: ExecutionConfig) -> RunIdentity:
        settings = json.loads(json.dumps(resolved_settings(plan, execution)))
        settings.pop("load", None)
        stages = settings["train"].get("stages", {"": settings["train"]}).values()
        for section in (settings["data"], *(stage.get("data", {}) for stage in stages)):
            section |= {split: "given" for split in SPLITS if section.get(split)}
        for stage in stages:
            for key in ("epochs", "steps", "checkpoint_every"):
                stage.pop(key, None)
        hashes: dict[tuple[Rows, str], str] = {}
        data = {}
        for stage in plan.stages:
            for split, rows in stage.splits.items():
                for name, value in fed_fields(stage.evaluation).items():
                    if (rows, name) not in hashes:
                        place = f" of the stage `{stage.name}`" * (stage.data != plan.recipe.data)
                        found = hashes[rows, name] = field_hash(rows, name, value)
                        data[f"`{name}` in the {split} rows{place}"] = found
                        if is_sampled(rows, value):
                            data[f"the cells of the {split} rows{place}"] = rows.digest
        return cls(settings, {stage.name: stage.steps() for stage in plan.stages}, data)

    def differences(
        self, other: RunIdentity, *, lengths: bool = True
    ) -> list[tuple[list[str], str]]:
        """Each with its place in the recipe, and how it is here against there."""
        found = [*_differences([], self.settings, other.settings)]
        if not found:
            changed = [name for name, each in self.data.items() if other.data.get(name) != each]
            found = [(["data"], f"the data differs: {', '.join(changed)}")] * bool(changed)
        if lengths and not found and self.lengths != other.lengths:
            steps, others = (sum(each.lengths.values()) for each in (self, other))
            found = [(["train"], f"`train` has {steps:,} steps, not {others:,}")]
        return found


def check_resumable(plan: Plan, now: RunIdentity, about: Mapping[str, Any]) -> str:
    """Raise what has changed since the checkpoint. The result tells the user where it goes on."""
    before = RunIdentity(**about["identity"])
    if (about["nncli"], about["format"]) != (__version__, FORMAT):
        # A later release writes out the defaults of its new options, and may hash more.
        known = {key: _within(now.settings[key], before.settings[key]) for key in ("data", "train")}
        now = replace(now, settings=now.settings | known, data=_within(now.data, before.data))
    changes = now.differences(before, lengths=False)
    for number, (name, steps) in enumerate(() if changes else before.lengths.items()):
        path, length = ["train", *(["stages", name] if name else [])], now.lengths[name]
        if length < steps or (length > steps and number < about["stage"]):
            options = plan.stages[number].options
            path.append("epochs" if options.steps is None else "steps")
            ended = ", and that stage has ended" * (length > steps)
            text = f"`{'.'.join(path)}` gives {length:,} steps, not {steps:,}{ended}"
            changes.append((path, text))
    if changes:
        advice = (
            "undo that, or train into a new folder, which can `load` this run unless it diverged"
        )
        raise NncliError.of(
            Diagnostic(f"cannot resume: {text}", _span(plan, path), advice)
            for path, text in changes
        )
    steps, earlier = (sum(each.lengths.values()) for each in (now, before))
    notice = f"Resuming after step {about['history']['steps']:,}."
    if steps > earlier:
        notice += f" The run is longer now, {steps:,} steps in place of {earlier:,},"
        notice += " and goes on along the new schedule."
    return notice


def _differences(path: list[str], now: Any, before: Any) -> Iterator[tuple[list[str], str]]:
    name = f"`{'.'.join(path)}`"
    if isinstance(now, dict) and isinstance(before, dict) and now.get("type") == before.get("type"):
        for key in now | before:
            yield from _differences([*path, key], now.get(key, _ABSENT), before.get(key, _ABSENT))
        if now == before and [*now] != [*before] and ORDERED.intersection(path[-1:]):
            yield path, f"{name} is in another order"
    elif isinstance(now, dict) and isinstance(before, dict):
        yield from _differences([*path, "type"], now.get("type"), before.get("type"))
    elif now is _ABSENT or before is _ABSENT:
        yield path, f"{name} is {'missing' if now is _ABSENT else 'new'}"
    elif now != before:
        yield path, f"{name} is {json.dumps(now)}, not {json.dumps(before)}"


def _within(now: Any, before: Any) -> Any:
    if not (isinstance(now, dict) and isinstance(before, dict)):
        return now
    return {key: _within(each, before[key]) for key, each in now.items() if key in before}


def _span(plan: Plan, path: list[str]) -> Span | None:
    item = plan.recipe.tree
    for key in path:
        if (inner := item.get(key)) is None:
            return None
        item = inner
    return item.span if item.is_scalar else item.key_span
