"""What the layers on `[L, C]` sequences and `[H, W, C]` pictures share."""

from typing import Annotated

from nncli.diagnostics import NncliError
from nncli.ir.graph import Value
from nncli.ir.types import Shape, ShapeError, show
from nncli.recipe.options import Number, Options

Spacing = Annotated[int, Number(whole=True, at_least=1, at_most=10**7)]


def spatial_sizes(x: Value) -> Shape:
    if len(x.shape) not in (2, 3):
        raise ShapeError(
            f"the input must be [L, C] or [H, W, C], but is {show(x.shape)}",
            help="channels come last: add an axis for one with `x[..., None]`, or `reshape` it",
        )
    return x.shape[:-1]


def per_axis(options: Options, key: str, sizes: Shape) -> Shape:
    """An option that is one number for all spatial axes, or a number for each."""
    given: Shape = getattr(options, key)
    if len(given) not in (1, len(sizes)):
        raise NncliError(
            f"`{key}` has {len(given)} numbers for the spatial axes {show(sizes)}",
            options.span(key),
            help="give one number, or one for each axis",
        )
    return given * (len(sizes) // len(given))


def check_fit(window: Shape, padded: Shape) -> None:
    if any(reach > size for reach, size in zip(window, padded, strict=True)):
        raise ShapeError(
            f"a window of {show(window)} does not fit in {show(padded)}",
            help="use a smaller window, more `padding`, or less stride and pooling before it",
        )
