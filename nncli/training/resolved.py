"""The run's own recipe: one file, with every default and every choice of `auto` written out."""

from __future__ import annotations

from typing import Any

from nncli.recipe.data_options import SPLITS
from nncli.recipe.stages import ONLY_STAGE
from nncli.recipe.substitution import resolve_plain
from nncli.recipe.tree import Item
from nncli.training.execution import ExecutionConfig
from nncli.training.options import StageOptions
from nncli.training.plan import Plan
from nncli.training.stage import Stage


def resolved_settings(plan: Plan, execution: ExecutionConfig) -> dict[str, Any]:
    """It names no backend or workers, so the same run gives the same files on any."""
    recipe = plan.recipe
    assert recipe.data is not None
    data: dict[str, Any] = {
        "version": recipe.version,
        "seed": recipe.seed,
        "dtype": recipe.dtype,
        "engine": execution.engine,
        "data": recipe.data.dump(),
        "blocks": {name: _block(plan, item) for name, item in _entries(plan, "blocks").items()},
    }
    for key in ("model", "outputs", "loss", "metrics"):
        if item := recipe.section(key):
            data[key] = resolve_plain(item, recipe.names)
    stages = {stage.name: _stage(plan, stage) for stage in plan.stages}
    data |= {
        "load": [load.dump() for load in plan.loads],
        "train": stages[ONLY_STAGE] if [*stages] == [ONLY_STAGE] else {"stages": stages},
        "parallel": {"threads": execution.threads, "shards": execution.shards},
    }
    return data


def _entries(plan: Plan, key: str) -> dict[str, Item]:
    entries: dict[str, Item] = plan.recipe.names.resolve(plan.recipe.section(key) or Item({})).value
    used = plan.model.used_blocks
    return {name: item for name, item in entries.items() if name in used}


def _block(plan: Plan, item: Item) -> Any:
    """`$name` stays where it means an argument. In that argument's own default, it is a var."""
    names = plan.recipe.names
    item = names.resolve(item)
    defaults = names.resolve(item.get("args") or Item({})).value or {}
    block = resolve_plain(item.without("args"), names, defaults)
    args = {name: resolve_plain(x, names, defaults.keys() - {name}) for name, x in defaults.items()}
    return {"args": args, **block} if args else block


def _overlay(plan: Plan, key: str, item: Item) -> Any:
    """A stage's own section. A `$var` replaces or is replaced, but a mapping written out merges."""
    base, names = plan.recipe.section(key) or Item({}), plan.recipe.names
    under, over = resolve_plain(base, names), resolve_plain(item, names)
    if (base.is_scalar or item.is_scalar) and isinstance(under, dict) and isinstance(over, dict):
        return dict.fromkeys(under) | over
    return over


def _stage(plan: Plan, stage: Stage) -> dict[str, Any]:
    options, data = stage.options, stage.options.dump()
    if isinstance(options, StageOptions):
        for key, item in (("loss", options.loss), ("metrics", options.metrics)):
            if item:
                data[key] = _overlay(plan, key, item)
        if options.data and stage.data:
            dumped = stage.data.dump()
            data["data"] = {key: dumped.get(key) for key in (*SPLITS, "split")}
    return {key: value for key, value in data.items() if value not in ([], {})}
