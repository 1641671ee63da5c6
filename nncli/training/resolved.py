"""This module makes the recipe of a saved run, with every include, default and `auto` resolved."""

from __future__ import annotations

from typing import Any

from nncli.recipe.data_options import SPLITS
from nncli.recipe.recipe import OBJECTIVE_SECTIONS, ONLY_STAGE
from nncli.recipe.substitution import resolve_plain
from nncli.recipe.tree import Item
from nncli.training.execution import ExecutionConfig
from nncli.training.options import StageOptions
from nncli.training.plan import Plan
from nncli.training.stage import Stage


def resolved_settings(plan: Plan, execution: ExecutionConfig) -> dict[str, Any]:
    """Return the resolved recipe. It omits `backend` and `workers`, which change no result."""
    recipe = plan.recipe
    assert recipe.data is not None
    blocks = recipe.names.resolve(recipe.section("blocks") or Item({})).value
    used = [name for name in blocks if name in plan.model.catalogue.used_blocks]
    data: dict[str, Any] = {
        "version": recipe.version,
        "seed": recipe.seed,
        "dtype": recipe.dtype,
        "engine": execution.engine,
        **{key: x for key, x in execution.stored().items() if key in ("device", "precision")},
        "data": recipe.data.dump(),
        "blocks": {name: _resolved_block(plan, blocks[name]) for name in used},
    }
    for key in ("model", *OBJECTIVE_SECTIONS):
        if item := recipe.section(key):
            data[key] = resolve_plain(item, recipe.names)
    if plan.model.lora:
        data["lora"] = plan.model.lora.dump()
    stages = {stage.name: _resolved_stage(plan, stage) for stage in plan.stages}
    data |= {
        "load": [load.dump() for load in plan.loads],
        "train": stages[ONLY_STAGE] if [*stages] == [ONLY_STAGE] else {"stages": stages},
        "parallel": {"threads": execution.threads, "shards": execution.shards},
    }
    if families := recipe.section("families"):
        data["families"] = families.plain()  # their `$names` are not vars
    return data


def without_empty_sections(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: section for key, section in settings.items() if section not in ([], {})}


def _resolved_block(plan: Plan, item: Item) -> Any:
    """Substitute a block's vars. `$name` stays where it means one of the block's arguments."""
    names = plan.recipe.names
    item = names.resolve(item)
    defaults = names.resolve(item.get("args") or Item({})).value or {}
    block = resolve_plain(item.without("args"), names, defaults)
    args = {name: resolve_plain(x, names, defaults.keys() - {name}) for name, x in defaults.items()}
    return {"args": args, **block} if args else block


def _stage_section(plan: Plan, key: str, item: Item) -> Any:
    """Resolve a stage's `loss` or `metrics`, so that it combines with the recipe's as before.

    A `$var` replaces a section whole, but once written out it would merge, so nulls remove the
    keys that it lacks.
    """
    base, names = plan.recipe.section(key) or Item({}), plan.recipe.names
    under, over = resolve_plain(base, names), resolve_plain(item, names)
    if (base.is_scalar or item.is_scalar) and isinstance(under, dict) and isinstance(over, dict):
        return dict.fromkeys(under) | over
    return over


def _resolved_stage(plan: Plan, stage: Stage) -> dict[str, Any]:
    """Return the stage's options, with those that it inherits from `train`."""
    options, data = stage.options, stage.options.dump()
    for name, update in (options.updates or {}).items():
        for key in ("loss", "penalty"):
            if item := getattr(update, key):
                data["updates"][name][key] = resolve_plain(item, plan.recipe.names)
    if isinstance(options, StageOptions):
        for key in ("loss", "penalty", "metrics"):
            if item := getattr(options, key):
                data[key] = _stage_section(plan, key, item)
        if options.data and stage.data:
            dumped = stage.data.dump()
            data["data"] = {key: dumped.get(key) for key in (*SPLITS, "split")}
    return {key: value for key, value in data.items() if value not in ([], {})}
