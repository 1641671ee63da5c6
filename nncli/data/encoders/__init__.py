"""One encoder for each type of field."""

from typing import Any

from nncli.data.encoders.base import Encoder
from nncli.data.encoders.category import CategoryEncoder
from nncli.data.encoders.features import FeaturesEncoder
from nncli.data.encoders.image import ImageEncoder
from nncli.data.encoders.indexed import IndexEncoder
from nncli.data.encoders.number import NumberEncoder
from nncli.data.encoders.tokens import TokensEncoder
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import FIELD_TYPES, FieldOptions

__all__ = [
    "CategoryEncoder",
    "Encoder",
    "FeaturesEncoder",
    "ImageEncoder",
    "IndexEncoder",
    "NumberEncoder",
    "TokensEncoder",
    "encoder_from_state",
    "encoder_type",
]

_ENCODERS: dict[str, type[Encoder]] = {
    FeaturesEncoder.type_name: FeaturesEncoder,
    NumberEncoder.type_name: NumberEncoder,
    CategoryEncoder.type_name: CategoryEncoder,
    TokensEncoder.type_name: TokensEncoder,
    ImageEncoder.type_name: ImageEncoder,
}


def encoder_type(options: FieldOptions) -> type[Encoder]:
    return next(_ENCODERS[name] for name, cls in FIELD_TYPES.items() if cls is type(options))


def encoder_from_state(state: dict[str, Any]) -> Encoder:
    """Read back what `Encoder.state` gave."""
    try:
        return _ENCODERS[state["type"]].from_state(state)
    except (KeyError, TypeError, ValueError) as error:
        raise NncliError(
            f"cannot read the saved preprocessing of a field: {error!r}",
            help="the model is damaged, or comes from a newer nncli",
        ) from error
