"""This module drafts the recipe of a scikit-learn estimator.

It is that of `init`, but the caller has chosen the columns and does the testing. So every column
that varies is an input, every row trains, and any number of rows will do.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.data.encoders.base import map_checked
from nncli.diagnostics import NncliError, Report
from nncli.drafting.profile import InputColumn, Profile, Profiler
from nncli.drafting.table_recipe import table_text
from nncli.drafting.table_settings import TableSettings
from nncli.drafting.target import TargetColumn
from nncli.ir.types import Array
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.sources.columns.column import MOST_LEVELS, Column
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.source import Source

_FEWEST_FOR_FOLDS = 20  # different rows; fewer have none to spare for validation
_FEW_ROWS, _FEW_FOLDS = 100, 3  # there, building a member takes longer than training it
_SAMPLE_ROWS = 200
_MOST_EPOCHS = 300  # `init` gives more only to tables of under 500 rows
_FEWEST_STEPS = 200


def estimator_recipe(
    source: Source,
    target: TargetColumn,
    categories: Collection[str],
    epochs: int | None,
    folds: int | None,
) -> dict[str, Any]:
    """Return the recipe as plain data. `source` has the inputs alone."""
    profiler, rows = Profiler(target, Report(), finds_identifiers=False), len(target.rows)

    def profiled(name: str) -> InputColumn:
        if isinstance(column := source.column(name), ListColumn):
            message = f"the lists in column `{name}` differ in length"
            raise NncliError(message, help="give a `recipe` with a field for them")
        as_text = name in categories or _holds_codes(column, target.rows)
        return replace(profiler.profile(column, as_text=as_text), gives_away=False)

    inputs = map_checked(profiled, source.names)
    if all(column.role == "unused" for column in inputs):  # the model then learns the average
        inputs = [InputColumn(column.name, "codes") for column in inputs]
    has_few_rows = _has_few_different(source, target.sample[:_SAMPLE_ROWS].tolist())

    profile = Profile(target, inputs, None, rows)
    settings = TableSettings.of(profile, True)
    folds = folds or (1 if has_few_rows else _FEW_FOLDS if rows < _FEW_ROWS else settings.folds)
    fewest = math.ceil(_FEWEST_STEPS / math.ceil(rows / settings.batch))
    epochs = epochs or min(max(settings.epochs, fewest), _MOST_EPOCHS)
    settings = TableSettings.of(profile, True, epochs, max(2, folds))
    tree = parse_yaml(table_text(profile, {}, settings), "recipe", Path(), Report())
    assert tree
    recipe: dict[str, Any] = tree.without("search").plain()
    if folds == 1:
        del recipe["data"]["split"], recipe["train"]["patience"]
    if has_few_rows:  # or the copies of a row would stay together, and leave a fold empty
        recipe["data"]["allow_leaks"] = True
    return recipe


def _holds_codes(column: Column, rows: Array) -> bool:
    """Tell codes, such as `349909` and `PC17599`, from numbers with a few words for blanks."""
    if column.numeric_share(rows) <= 0.5:
        return False
    amounts = column.distinct_amounts(rows)
    if amounts <= MOST_LEVELS:
        return False
    try:
        column.values("number", rows)
    except NncliError as error:
        if len(column.labels.seen(rows)) - amounts > MOST_LEVELS:
            return True
        advice = "make its cells numbers or blanks, or for labels make the column categorical"
        raise NncliError.of(replace(x, help=advice) for x in error.diagnostics) from None
    return False


def _has_few_different(source: Source, rows: list[int]) -> bool:
    """Compare the rows column by column, as the first few of a wide table settle it."""
    kinds = [0] * len(rows)
    for column in map(source.column, source.names):
        found: dict[tuple[int, object], int] = {}
        cells = (column.cell(row, min(row, column.width - 1)) for row in rows)
        kinds = [found.setdefault(pair, len(found)) for pair in zip(kinds, cells, strict=True)]
        if len(found) >= _FEWEST_FOR_FOLDS:
            return False
    return True
