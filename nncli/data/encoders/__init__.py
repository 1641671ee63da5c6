"""Encoders turn columns into a field's arrays. Each `type` of field has its classes."""

from typing import Any

from pydantic import ValidationError

from nncli.data.encoders.base import Encoder as Encoder
from nncli.data.encoders.category import CategoryEncoder as CategoryEncoder
from nncli.data.encoders.features import FeaturesEncoder as FeaturesEncoder
from nncli.data.encoders.image import ImageEncoder as ImageEncoder
from nncli.data.encoders.label_index import IndexEncoder as IndexEncoder
from nncli.data.encoders.language import LanguageEncoder as LanguageEncoder
from nncli.data.encoders.mask import MaskEncoder as MaskEncoder
from nncli.data.encoders.multi_label import MultiLabelEncoder as MultiLabelEncoder
from nncli.data.encoders.number import NumberEncoder as NumberEncoder
from nncli.data.encoders.pretrained_tokens import PretrainedTokensEncoder as PretrainedTokensEncoder
from nncli.data.encoders.pretrained_tokens import TokenizerEncoder as TokenizerEncoder
from nncli.data.encoders.tokens import TokensEncoder as TokensEncoder
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import FIELD_TYPES, FieldOptions, TokensOptions

_ENCODERS: dict[str, type[Encoder]] = {
    cls.type_name: cls
    for cls in (
        FeaturesEncoder,
        NumberEncoder,
        CategoryEncoder,
        TokensEncoder,
        PretrainedTokensEncoder,
        LanguageEncoder,
        ImageEncoder,
        MaskEncoder,
        MultiLabelEncoder,
    )
}


def encoder_type(options: FieldOptions, is_target: bool) -> type[Encoder]:
    """Return the encoder class for a field of the recipe."""
    if isinstance(options, TokensOptions) and options.tokenizer:
        return LanguageEncoder if is_target else PretrainedTokensEncoder
    return next(_ENCODERS[name] for name, cls in FIELD_TYPES.items() if cls is type(options))


def encoder_from_state(state: dict[str, Any]) -> Encoder:
    """Read back what `Encoder.state` gave."""
    try:
        return _ENCODERS[state["type"]].from_state(state)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, (state['type'], *first['loc'])))}: {first['msg']}"
    except (KeyError, TypeError, ValueError) as error:
        problem = repr(error)
    raise NncliError(
        f"cannot read the saved preprocessing of a field: {problem}",
        help="the model is damaged, or comes from a newer nncli",
    )
