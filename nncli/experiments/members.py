"""This module plans one member: a model that trains in one process, beside the others."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from nncli.data.cache import DataCache
from nncli.diagnostics import NncliError, Report
from nncli.parallel.process_group import with_prefix
from nncli.recipe.recipe import Recipe
from nncli.recipe.yaml_io.writing import dump_yaml
from nncli.storage.checkpoint import StoredExecution
from nncli.training.execution import ExecutionConfig, choose_execution
from nncli.training.plan import Plan, make_plan
from nncli.training.resolved import resolved_settings, without_empty_sections
from nncli.training.steps.graph import StepGraph


def plan_member(recipe: Recipe, fold: int | None, report: Report, cache: DataCache) -> Plan:
    """Plan the member of one fold, or the only one of a recipe without folds. Errors are raised."""
    plan = make_plan(recipe.for_fold(fold), report, with_data=True, cache=cache)
    report.raise_errors()
    return plan


def check_last_fold(recipe: Recipe, cache: DataCache) -> None:
    """Raise the errors that the first fold may lack, as when there are more folds than rows."""
    if recipe.data and (folds := recipe.data.split.member_folds):
        with naming_fold(folds[-1]):
            plan_member(recipe, folds[-1], Report(), cache)


@contextmanager
def naming_fold(fold: int) -> Iterator[None]:
    """Say in any error which fold it comes from."""
    try:
        yield
    except NncliError as error:
        raise with_prefix(f"in fold {fold}: ", error.diagnostics) from None


def member_execution(
    plan: Plan,
    graphs: Mapping[str, list[StepGraph]],
    members: int,
    cores: int,
    kept: StoredExecution | None = None,
) -> ExecutionConfig:
    """Choose how each of several like members runs on `cores`, whatever the number of workers."""
    alone = replace(plan, parallel=plan.parallel.model_copy(update={"backend": "none"}))
    return choose_execution(alone, graphs, cores=max(1, cores), kept=kept, members=members)


def recipe_text(recipe: Recipe, member: Plan, execution: ExecutionConfig) -> str:
    """Return the resolved recipe that trains all members, given the plan of the first."""
    assert recipe.data and member.recipe.data
    settings = resolved_settings(member, execution)  # the first fold has the recipe's own seed
    stages = settings["train"].get("stages", {}).values()
    for data in (settings["data"], *(stage["data"] for stage in stages if "data" in stage)):
        if recipe.data.split.member_folds and data["split"].get("fold") == 0:
            del data["split"]["fold"]
        if recipe.data.split.seed is None and data["split"].get("seed") == recipe.seed:
            del data["split"]["seed"]
    return dump_yaml(without_empty_sections(settings))
