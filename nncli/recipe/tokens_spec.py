"""What the model builder knows of a `tokens` field, beyond what it knows of any field."""

from dataclasses import dataclass

from nncli.recipe.field_spec import FieldSpec


@dataclass(frozen=True)
class TokensSpec(FieldSpec):
    """As a target, the field either learns its end or takes it from an input."""

    learns_end: bool = False
    """Whether the first place of padding is scored, as the token that ends the text."""
    skips_blanks: bool = False
    """Whether a blank cell is a missing text, and not an empty one."""
    aligned_with: str | None = None
    """The input that has one token for each of its tags."""
