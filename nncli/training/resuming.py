"""This module checks that a run is the same run: after `--resume`, and on all ranks of a job.

A run's identity is its resolved recipe, the lengths of its stages, and hashes of its data.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nncli import __version__
from nncli.data.dataset import Rows
from nncli.diagnostics import Diagnostic, NncliError, Span
from nncli.inference.row_hashes import fed_fields, field_hash, is_sampled
from nncli.parallel.process_group import ProcessGroup
from nncli.recipe.data_options import SPLITS
from nncli.recipe.recipe import ORDERED
from nncli.storage.checkpoint import CheckpointMetadata, StoredIdentity, data_hash_key
from nncli.storage.file_format import FORMAT
from nncli.training.execution import ExecutionConfig
from nncli.training.plan import Plan
from nncli.training.resolved import resolved_settings
from nncli.wording import counted

_ABSENT = object()
_ENGINE_KEYS = ("engine", "device", "precision")


class _Change(NamedTuple):
    """A `_Change` describes one difference, and gives its keys in the recipe."""

    path: list[str]
    text: str
    values: tuple[Any, Any] | None = None
    """The old and the new value of a setting that has both."""


def run_identity(plan: Plan, execution: ExecutionConfig) -> StoredIdentity:
    """Return all that decides the weights that this plan trains."""
    settings = json.loads(json.dumps(resolved_settings(plan, execution)))
    settings.pop("load", None)
    stages = settings["train"].get("stages", {"": settings["train"]}).values()
    for section in (settings["data"], *(stage.get("data", {}) for stage in stages)):
        section |= {split: "given" for split in SPLITS if section.get(split)}
    for stage in stages:
        for key in ("epochs", "steps", "checkpoint_every"):
            stage.pop(key, None)
    hashed: set[tuple[Rows, str]] = set()
    data = {}
    for stage in plan.stages:
        owner = None if stage.data == plan.recipe.data else stage.name
        for split, rows in stage.splits.items():
            for name, value in fed_fields(stage.evaluation).items():
                if (rows, name) not in hashed:
                    hashed.add((rows, name))
                    data[data_hash_key(name, split, owner)] = field_hash(rows, name, value)
                    if is_sampled(rows, value):
                        data[data_hash_key(None, split, owner)] = rows.digest
    return {"settings": settings, "lengths": {x.name: x.steps() for x in plan.stages}, "data": data}


def check_ranks_agree(group: ProcessGroup, own: StoredIdentity) -> None:
    """Raise an error on all ranks if one of them has another recipe or other data than rank 0."""
    first, *others = group.all_gather_object(own)
    for rank, other in enumerate(others, 1):
        found = [change.text for change in _changes(other, first)]
        if other["lengths"] != first["lengths"]:
            found.append(f"`train` has {_total_steps(other):,} steps, not {_total_steps(first):,}")
        if found:
            advice = "give every rank the same command, recipe and files"
            raise NncliError(f"rank {rank} does not agree with rank 0: {found[0]}", help=advice)


def check_resumable(plan: Plan, now: StoredIdentity, checkpoint: CheckpointMetadata) -> str:
    """Raise an error for each change since the checkpoint, or return a notice for the user."""
    before = checkpoint["identity"]
    old, new = (_engine_of(x) for x in (before, now))
    compared = _as_of(_on_engine_of(now, before), checkpoint)
    changes = _changes(compared, before, _moves_of_bases(plan, checkpoint))
    advice = "unless this run diverged, `load` can start from it"
    _refuse(plan, changes or [*_length_changes(plan, before, checkpoint["stage"])], advice)
    notice = f"Resuming after step {checkpoint['history']['steps']:,}."
    if (steps := _total_steps(now)) > _total_steps(before):
        notice += f" The run is longer now, {steps:,} steps in place of {_total_steps(before):,},"
        notice += " and continues along the new schedule."
    if old != new:
        notice += f" It moves from {old} to {new}, which changes the rounding."
    if (shards := _shards_of(now)) != _shards_of(before):
        notice += f" It has {counted(shards, 'shard')} now, in place of {_shards_of(before)}."
    return notice


def _engine_of(identity: StoredIdentity) -> str:
    name, device, precision = map(identity["settings"].get, _ENGINE_KEYS)
    return f"`{name}`" + (f" ({device}, {precision})" if device else "")


def _shards_of(identity: StoredIdentity) -> int:
    return int(identity["settings"]["parallel"]["shards"])


def _on_engine_of(now: StoredIdentity, before: StoredIdentity) -> StoredIdentity:
    """Return `now` with the engine of `before`, as a run may change engines.

    Threads may change with it. So may shards to, on and from `xla`, which keeps no bits anyway.
    """
    kept = ["threads"] * (_engine_of(now) != _engine_of(before))
    kept += ["shards"] * any(x["settings"]["engine"] == "xla" for x in (now, before))
    settings = {key: x for key, x in now["settings"].items() if key not in _ENGINE_KEYS}
    settings |= {key: x for key, x in before["settings"].items() if key in _ENGINE_KEYS}
    parallel = settings["parallel"] | {key: before["settings"]["parallel"][key] for key in kept}
    return {**now, "settings": settings | {"parallel": parallel}}


def check_same_search(plan: Plan, now: StoredIdentity, stored: Mapping[str, Any]) -> None:
    """Raise an error for each change since a search began, as its trials would not compare."""
    before = stored["identity"]
    changes = _changes(_as_of(_on_engine_of(now, before), stored), before)
    if not changes and now["lengths"] != before["lengths"]:
        text = f"`train` gives {_total_steps(now):,} steps, not {_total_steps(before):,}"
        changes = [_Change(["train"], text)]
    _refuse(plan, changes, "only `search.trials`, `seconds` and `ensemble` may change")


def _as_of(now: StoredIdentity, stored: Mapping[str, Any]) -> StoredIdentity:
    """Leave out what the release that wrote `stored` did not know: new options, and new hashes."""
    if (stored["nncli"], stored["format"]) == (__version__, FORMAT):
        return now
    before, settings = stored["identity"], now["settings"]
    known = {key: _keys_in(settings[key], before["settings"][key]) for key in ("data", "train")}
    return {**now, "settings": settings | known, "data": _keys_in(now["data"], before["data"])}


def _moves_of_bases(plan: Plan, checkpoint: CheckpointMetadata) -> list[tuple[str, str]]:
    """Return each base's old source with its new one. Its hash shows whether it is the same."""
    if "base" not in checkpoint:
        return []
    base, tensors = checkpoint["base"], plan.model.tensors
    return [
        (base["files"][number]["source"], str(record.files.repository.source))
        for path, (number, *_) in base["tensors"].items()
        if path in tensors and (record := tensors[path].pretrained)
    ]


def _refuse(plan: Plan, changes: Sequence[_Change], advice: str) -> None:
    if changes:
        advice = f"undo that, or train into a new folder; {advice}"
        raise NncliError.of(
            Diagnostic(f"cannot resume: {x.text}", _span(plan, x.path), advice) for x in changes
        )


def _total_steps(identity: StoredIdentity) -> int:
    return sum(identity["lengths"].values())


def _changes(
    now: StoredIdentity, before: StoredIdentity, allowed: Sequence[tuple[str, str]] = ()
) -> list[_Change]:
    """Return the changes to the settings but the `allowed` ones, or else the one to the data."""
    changes = _setting_changes([], now["settings"], before["settings"])
    found = [change for change in changes if change.values not in allowed]
    keys = [key for key, digest in now["data"].items() if before["data"].get(key) != digest]
    if keys and not found:
        return [_Change(["data"], f"the data differs: {', '.join(keys)}")]
    return found


def _length_changes(plan: Plan, before: StoredIdentity, current: int) -> Iterator[_Change]:
    """Yield the stages that became shorter, or longer although they precede the `current` one."""
    for number, stage in enumerate(plan.stages):
        steps, earlier = stage.steps(), before["lengths"][stage.name]
        if steps < earlier or (steps > earlier and number < current):
            path = ["train", "stages", stage.name] if stage.name else ["train"]
            path.append("epochs" if stage.options.steps is None else "steps")
            text = f"`{'.'.join(path)}` gives {steps:,} steps, not {earlier:,}"
            yield _Change(path, text if steps < earlier else f"{text}, and that stage has ended")


def _setting_changes(path: list[str], now: Any, before: Any) -> Iterator[_Change]:
    name = f"`{'.'.join(path)}`"
    if isinstance(now, dict) and isinstance(before, dict):
        keys = now | before if now.get("type") == before.get("type") else ["type"]
        for key in keys:
            absent = None if key == "type" else _ABSENT
            yield from _setting_changes([*path, key], now.get(key, absent), before.get(key, absent))
        if now == before and [*now] != [*before] and ORDERED.intersection(path[-1:]):
            yield _Change(path, f"{name} is in another order")
    elif now is False and before is _ABSENT:  # an option that is new, and off
        return
    elif now is _ABSENT or before is _ABSENT:
        yield _Change(path, f"{name} is {'missing' if now is _ABSENT else 'new'}")
    elif now != before:
        yield _Change(path, f"{name} is {json.dumps(now)}, not {json.dumps(before)}", (before, now))


def _keys_in(now: Any, before: Any) -> Any:
    """Return `now` without the keys, at any depth, that `before` lacks."""
    if not (isinstance(now, dict) and isinstance(before, dict)):
        return now
    return {key: _keys_in(each, before[key]) for key, each in now.items() if key in before}


def _span(plan: Plan, path: list[str]) -> Span | None:
    item = plan.recipe.tree
    for key in path:
        if (inner := item.get(key)) is None:
            return None
        item = inner
    return item.span if item.is_scalar else item.key_span
