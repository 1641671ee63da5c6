"""This module works out which of a model's targets continue which of its inputs.

A target is fed back if it predicts a later row of a column that an input field reads.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nncli.data.encoders import CategoryEncoder, Encoder, FeaturesEncoder, NumberEncoder
from nncli.diagnostics import NncliError
from nncli.inference.saved_model import SavedModel
from nncli.recipe.field_options import FieldOptions
from nncli.runtime.runner import fields_read
from nncli.sources.columns.column import Kind
from nncli.sources.source import normalized_name


class ColumnKey(NamedTuple):
    """A `ColumnKey` identifies a column by its normalised name and how its cells are read."""

    name: str
    kind: Kind


@dataclass(frozen=True)
class WindowField:
    """A `WindowField` is a field of the model, with its window options and its encoder."""

    name: str
    options: FieldOptions
    encoder: Encoder

    @cached_property
    def column_names(self) -> dict[ColumnKey, str]:
        """The field's columns, each with its name as the recipe writes it."""
        encoder, names = self.encoder, self.encoder.columns
        kinds: list[Kind] = ["number" if isinstance(encoder, NumberEncoder) else "text"]
        kinds *= len(names)
        if isinstance(encoder, FeaturesEncoder):
            kinds = [feature.kind for feature in encoder.features]
        return {
            ColumnKey(normalized_name(x), kind): x for x, kind in zip(names, kinds, strict=True)
        }

    def shares_a_column(self, other: WindowField) -> bool:
        return not self.column_names.keys().isdisjoint(other.column_names)


class Feedback:
    """A `Feedback` lists the targets to generate, and the input fields that they depend on."""

    def __init__(self, saved: SavedModel) -> None:
        """Match the model's targets with its inputs, or explain why it cannot generate."""
        fields = {
            name: WindowField(name, saved.data.fields[name], encoder)
            for name, encoder in saved.encoders.items()
        }

        def inputs_of(*targets: WindowField) -> list[WindowField]:
            read = fields_read([saved.model.objective.targets[x.name].prediction for x in targets])
            return [field for name, field in fields.items() if name in read]

        candidates = [fields[name] for name in saved.model.objective.targets]
        candidates.sort(key=lambda target: target.options.offset)
        every_input = inputs_of(*candidates)
        targets: list[WindowField] = []
        for target in candidates:
            ends = [x.options.end for x in every_input if x.shares_a_column(target)]
            is_later = all(end < target.options.end for end in ends)
            can_decode = isinstance(target.encoder, NumberEncoder | CategoryEncoder)
            if is_later and can_decode and not any(map(target.shares_a_column, targets)):
                targets.append(target)
        pairs = [(x, y) for y in targets for x in every_input if x.shares_a_column(y)]
        if not pairs:
            raise NncliError(
                "no target predicts a later row of a column that the model reads, "
                "so there is nothing to feed back",
                help="use `nncli predict`, or train with fields such as "
                "`x: {type: number, column: C, window: 8}` and "
                "`y: {type: number, column: C, offset: 8}`",
            )
        first_offset = max(max(x.options.end, y.options.offset) for x, y in pairs)
        targets = [y for y in targets if y.options.offset <= first_offset < y.options.end]
        for _, target in pairs:
            if target not in targets:
                raise NncliError(
                    f"`{target.name}` does not predict the same row as the other targets",
                    target.options.span("offset"),
                    help=f"train with `offset: {first_offset}` on it",
                )
        inputs = inputs_of(*targets)
        for field in inputs:
            if field.encoder.type_name == "image":
                raise NncliError(
                    f"cannot generate from the image field `{field.name}`",
                    field.options.key_span(),
                    help="train with the pixels as a `number` field",
                )

        self.inputs, self.targets = inputs, targets
        self.read_columns = {key: x for each in inputs for key, x in each.column_names.items()}
        self.predicted_columns = {
            key: x for each in targets for key, x in each.column_names.items()
        }
        self.first_offset = first_offset
        """The offset, in an example, of the first row to generate."""
        start = min(field.options.offset for field in inputs)
        self.context_rows = first_offset - start
        """The number of rows that the model reads before the first one it generates."""
        self.min_rows = max(1, max(target.options.offset for target in targets) - start)
        """The shortest prompt for a causal model, whose targets may cover the window too."""
        self.horizon = min(target.options.end for target in targets) - first_offset
        """The number of new rows that one pass of the model predicts."""
        self.samples = any(isinstance(target.encoder, CategoryEncoder) for target in targets)
        """Whether any target is a category, whose class is sampled."""
        self.stride = 1 if self.samples else self.horizon
        """The number of rows kept from a pass. Classes sampled together would be independent."""
