"""Checking the named blocks that no node uses, as far as that can be done without inputs."""

from __future__ import annotations

from dataclasses import replace

from nncli.diagnostics import Report
from nncli.ir.types import FLOAT, using
from nncli.model.building.builder import ModelBuilder
from nncli.model.core.scope import Mode
from nncli.model.model import Model
from nncli.recipe.recipe import Recipe
from nncli.recipe.substitution import FAILED


def check_unused_blocks(recipe: Recipe, model: Model, report: Report) -> None:
    """A fault in an included file is only a warning: its blocks may need another recipe's vars."""
    built, found = model.scope.builder, Report()
    with using(FLOAT, recipe.dtype):
        builder = ModelBuilder(built.names, Mode(), found, {})
        builder.blocks = built.blocks
        for name, block in built.blocks.items():
            if block is None or name in built.used_blocks:
                continue
            args = {key: FAILED if x.value is None else x for key, x in block.args.items()}
            scope = builder.root().member(name, name, block.span("body"))
            scope = replace(scope, names=built.names.with_values(args), blocks=(name,))
            with builder.budget.enforced(), builder.attempt(name, block.span("body")):
                scope.body(block.body, dict.fromkeys(block.inputs))
    known = {fault.span for fault in report.diagnostics}
    for fault in found.diagnostics:
        if fault.span not in known:
            is_own = fault.span is None or fault.span.file == recipe.path
            report.add(fault if is_own else replace(fault, severity="warning"))
