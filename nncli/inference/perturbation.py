"""This module predicts rows again, with the cells of some columns taken from other rows.

It replaces all encoded elements that derive from a column, in every field and every member's
variant of it. That equals replacing the cells and encoding again, at a fraction of the cost.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nncli.data.rows import Rows
from nncli.diagnostics import NncliError
from nncli.inference.intervals import gathered, input_tensors
from nncli.inference.predictor import Predictor
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.feeds import Feed
from nncli.recipe.field_spec import ListSpec, predicts_next
from nncli.sources.source import normalized_name

_ROWS_A_CALL = 8192
_MAX_ELEMENTS = 1 << 23  # that the inputs or the predictions of one call hold


class Replacement(NamedTuple):
    """A `Replacement` gives some columns the cells of rows of `donor`."""

    columns: Sequence[int] | Array
    """Indices into `ColumnInputs.names`."""
    donor: Mapping[str, Array]
    rows: Array | slice
    """The donor's row for each row, or a slice of one that all of them get."""


class ColumnInputs:
    """`ColumnInputs` tells which source column each input element of a model derives from."""

    def __init__(self, predictor: Predictor, rows: Rows) -> None:
        self.predictor, saved = predictor, predictor.saved
        self.targets = targets = saved.model.objective.targets
        if not targets:
            raise NncliError(
                "the model has no target to explain", help="name a field in the recipe's `outputs`"
            )
        if any(predicts_next(target.spec) for target in targets.values()):
            advice = "`nncli evaluate` scores it, and `nncli generate` shows what it writes"
            raise NncliError("a language model has no columns to explain it by", help=advice)
        self.has_lists = any(isinstance(target.spec, ListSpec) for target in targets.values())
        """Whether a prediction has padding, so that its mean says nothing."""
        self.values = tuple(ops.for_each_row(target.prediction) for target in targets.values())
        self.tensors: dict[str, Value] = dict(sorted(input_tensors(saved, *targets).items()))
        self.fields = {Feed.of(value).field for value in self.tensors.values()}
        self.owners: dict[str, Array] = {}
        """For each tensor, the column of each element of a source row, or -1."""
        names: dict[str, str] = {}
        numbers: dict[str, int] = {}

        def number(column: str) -> int:
            names.setdefault(key := normalized_name(column), column)
            return numbers.setdefault(key, len(numbers))

        for name, value in self.tensors.items():
            read = saved.encoders[Feed.of(value).field].columns
            only = read[0] if len(read) == 1 else ""
            spans = [(column or only, width) for column, width in rows.layout.get(name, [("", 1)])]
            found = [number(column) if column else -1 for column, _ in spans]
            self.owners[name] = np.repeat(found, [width for _, width in spans])
        self.names, self.keys = [*names.values()], [*names]
        """The columns, as the table spells them and by their `normalized_name`."""
        if not self.names:
            raise NncliError("the model's predictions read no column, so none explains them")
        sizes = (sum(x.type.size for x in each) for each in (self.tensors.values(), self.values))
        self.max_rows = max(2, _MAX_ELEMENTS // max(sizes))
        """The most rows to hold at once."""

    def arrays(self, rows: Rows, indices: Array) -> dict[str, Array]:
        """Return the tensors of some rows."""
        return {
            name: gathered(rows, name, value, indices, slice(None)).reshape(-1, *value.shape)
            for name, value in self.tensors.items()
        }

    def predictions(
        self, arrays: Mapping[str, Array], replacements: Sequence[Replacement]
    ) -> Iterator[list[Array]]:
        """Yield each target's prediction for the rows as they are, and after each replacement."""
        count = len(next(iter(arrays.values())))
        whole = _PerturbedRows(
            self.owners, arrays, count, [Replacement([], {}, slice(1)), *replacements]
        )
        total = len(whole.replacements)
        calls = -(-total // max(1, min(_ROWS_A_CALL, self.max_rows) // count))
        for group in np.array_split(np.arange(total), calls):
            rows = replace(whole, replacements=whole.replacements[group[0] : group[-1] + 1])
            found = self.predictor.compute(self.values, rows, calls=calls)
            for start in range(0, len(rows), count):
                yield [array[start : start + count] for array in found]


@dataclass(frozen=True)
class _PerturbedRows:
    """`_PerturbedRows` is a `RowSource` that repeats `count` rows, once for each replacement."""

    owners: Mapping[str, Array]
    arrays: Mapping[str, Array]
    count: int
    replacements: Sequence[Replacement]

    def __len__(self) -> int:
        return self.count * len(self.replacements)

    def gather(self, name: str, indices: Array, out: Array) -> None:
        """Write the rows at `indices`, which are consecutive."""
        own, owners, first = indices % self.count, self.owners[name], int(indices[0])
        self.arrays[name].take(own, 0, out, "clip")
        steps = out.reshape(len(out), -1, len(owners))
        for number in range(first // self.count, int(indices[-1]) // self.count + 1):
            columns, donor, rows = self.replacements[number]
            if name not in donor:
                continue
            is_replaced = owners == columns[0] if len(columns) == 1 else np.isin(owners, columns)
            if len(elements := np.flatnonzero(is_replaced)):
                part = slice(max(number * self.count - first, 0), (number + 1) * self.count - first)
                cells = donor[name].reshape(len(donor[name]), -1, len(owners))
                if isinstance(rows, slice):
                    steps[part, :, elements] = cells[rows][..., elements]
                else:  # the indexed axes come first
                    steps[part, :, elements] = cells[rows[own[part], None], :, elements].swapaxes(
                        1, 2
                    )

    def describe(self, index: int) -> str:
        return "a row in which a column was replaced"
