"""Checking the named blocks that no node uses, as far as that can be done without inputs."""

from __future__ import annotations

from dataclasses import replace

from nncli.diagnostics import Report
from nncli.ir.types import FLOAT, using
from nncli.model.building.builder import NodeBuilder
from nncli.model.building.definitions import Catalogue
from nncli.model.core.scope import Mode
from nncli.model.core.state import BuildState
from nncli.model.model import Model
from nncli.recipe.recipe import Recipe
from nncli.recipe.substitution import FAILED


def check_unused_blocks(recipe: Recipe, model: Model, report: Report) -> None:
    """Build each unused block without inputs, and add its errors to `report`.

    An error in an included file is only a warning, as its blocks may need another recipe's vars.
    """
    catalogue, state = (
        Catalogue(recipe.section("blocks"), model.names, Report()),
        BuildState(Report()),
    )
    for name, block in catalogue.blocks.items():
        if block is None or name in model.used_blocks:
            continue
        args = {key: FAILED if x.value is None else x for key, x in block.args.items()}
        with using(FLOAT, recipe.dtype), state.budget.enforced():
            scope = NodeBuilder.root(state, Mode(), catalogue).member(
                name, name, block.span("body")
            )
            scope = replace(scope, names=model.names.with_values(args), blocks=(name,))
            with state.attempt(name, block.span("body")):
                scope.body(block.body, dict.fromkeys(block.inputs))
    reported = {each.span for each in report.diagnostics}
    for found in state.report.diagnostics:
        if found.span not in reported:
            is_own = found.span is None or found.span.file == recipe.path
            report.add(found if is_own else replace(found, severity="warning"))
