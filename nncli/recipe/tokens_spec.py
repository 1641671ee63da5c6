"""`TokensSpec`, which tells the model builder how to score a `tokens` field."""

from dataclasses import dataclass

from nncli.recipe.field_spec import FieldSpec


@dataclass(frozen=True)
class TokensSpec(FieldSpec):
    """The spec of a `tokens` field. As a target, it learns its end or takes it from an input."""

    learns_end: bool = False
    """Whether the first position of padding is scored, as the token that ends the text."""
    skips_blanks: bool = False
    """Whether a blank cell is a missing text, and not an empty one."""
    aligned_with: str | None = None
    """The input that has one token for each of its tags."""
