"""Which targets continue which fields, as the recipe's columns, windows and offsets tell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nncli.data.encoders import CategoryEncoder, Encoder, FeaturesEncoder, NumberEncoder
from nncli.diagnostics import NncliError
from nncli.inference.saved_model import SavedModel
from nncli.recipe.field_options import FieldOptions
from nncli.runtime.runner import fields_read
from nncli.sources.columns.column import Kind
from nncli.sources.source import normalized_name

Track = tuple[str, Kind]
"""A column's folded name, and how its cells are read."""


@dataclass(frozen=True)
class Field:
    name: str
    options: FieldOptions
    encoder: Encoder

    @property
    def tracks(self) -> dict[Track, str]:
        """Each with its column's name as the recipe spells it."""
        encoder, columns = self.encoder, self.encoder.columns
        kinds: list[Kind] = ["number" if isinstance(encoder, NumberEncoder) else "text"]
        kinds *= len(columns)
        if isinstance(encoder, FeaturesEncoder):
            kinds = [feature.kind for feature in encoder.features]
        return {
            (normalized_name(name), kind): name for name, kind in zip(columns, kinds, strict=True)
        }

    def shares_with(self, other: Field) -> bool:
        return not self.tracks.keys().isdisjoint(other.tracks)


@dataclass(frozen=True)
class Feedback:
    inputs: list[Field]
    targets: list[Field]
    ahead: int
    """The offset, in an example, of the first row to generate."""

    @classmethod
    def of(cls, saved: SavedModel) -> Feedback:
        fields = {
            name: Field(name, saved.data.fields[name], encoder)
            for name, encoder in saved.encoders.items()
        }

        def inputs_of(*targets: Field) -> list[Field]:
            read = fields_read([saved.model.objective.targets[x.name].prediction for x in targets])
            return [field for name, field in fields.items() if name in read]

        candidates = [fields[name] for name in saved.model.objective.targets]
        candidates.sort(key=lambda target: target.options.offset)
        every_input = inputs_of(*candidates)
        targets: list[Field] = []
        for target in candidates:
            ends = [x.options.end for x in every_input if x.shares_with(target)]
            is_later = all(end < target.options.end for end in ends)
            is_plain = isinstance(target.encoder, NumberEncoder | CategoryEncoder)
            if is_later and is_plain and not any(map(target.shares_with, targets)):
                targets.append(target)
        pairs = [(x, y) for y in targets for x in every_input if x.shares_with(y)]
        if not pairs:
            raise NncliError(
                "no target predicts a later row of a column that the model reads, "
                "so there is nothing to feed back",
                help="use `nncli predict`, or train with fields such as "
                "`x: {type: number, column: C, window: 8}` and "
                "`y: {type: number, column: C, offset: 8}`",
            )
        ahead = max(max(x.options.end, y.options.offset) for x, y in pairs)
        targets = [y for y in targets if y.options.offset <= ahead < y.options.end]
        for _, target in pairs:
            if target not in targets:
                raise NncliError(
                    f"`{target.name}` does not predict the same row as the other targets",
                    target.options.span("offset"),
                    help=f"train with `offset: {ahead}` on it",
                )
        inputs = inputs_of(*targets)
        for field in inputs:
            if field.encoder.type_name == "image":
                raise NncliError(
                    f"cannot generate from the image field `{field.name}`",
                    field.options.key_span(),
                    help="train with the pixels as a `number` field",
                )
        return cls(inputs, targets, ahead)

    @property
    def read(self) -> Mapping[Track, str]:
        return {track: name for field in self.inputs for track, name in field.tracks.items()}

    @property
    def predicted(self) -> Mapping[Track, str]:
        return {track: name for field in self.targets for track, name in field.tracks.items()}

    @property
    def depth(self) -> int:
        """How many rows before the next one the model looks at."""
        return self.ahead - min(field.options.offset for field in self.inputs)

    @property
    def least_rows(self) -> int:
        """A prompt may be shorter than `depth` where the targets cover the window too.

        The model must then be causal.
        """
        return max(1, self.depth - self.ahead + max(y.options.offset for y in self.targets))

    @property
    def horizon(self) -> int:
        """How many new rows one pass of the model predicts."""
        return min(target.options.end for target in self.targets) - self.ahead

    @property
    def stride(self) -> int:
        """How many of those are used. Labels that are drawn together would ignore each other."""
        return 1 if self.draws else self.horizon

    @property
    def draws(self) -> bool:
        return any(isinstance(target.encoder, CategoryEncoder) for target in self.targets)
