"""This module has the layers' shared shape checks, mostly for `[L, C]` and `[H, W, C]` inputs."""

from typing import Annotated

from nncli.plugin import Layer, NncliError, Number, Shape, ShapeError, Value, ops, show

Spacing = Annotated[int, Number(whole=True, at_least=1, at_most=10**7)]


def spatial_sizes(x: Value) -> Shape:
    """Return the sizes of the spatial axes: `(L,)` or `(H, W)`."""
    if len(x.shape) not in (2, 3):
        raise ShapeError(
            f"the input must be [L, C] or [H, W, C], but is {show(x.shape)}",
            help="channels come last: add an axis for one with `x[..., None]`, or `reshape` it",
        )
    return x.shape[:-1]


def per_axis(options: Layer, key: str, sizes: Shape) -> Shape:
    """Return the option `key` with one number for each spatial axis."""
    given: Shape = getattr(options, key)
    if len(given) not in (1, len(sizes)):
        raise NncliError(
            f"`{key}` has {len(given)} numbers for the spatial axes {show(sizes)}",
            options.span(key),
            help="give one number, or one for each axis",
        )
    return given * (len(sizes) // len(given))


def check_fit(window: Shape, padded: Shape) -> None:
    """Raise an error if a window is larger than the padded input."""
    if any(extent > size for extent, size in zip(window, padded, strict=True)):
        raise ShapeError(
            f"a window of {show(window)} does not fit in {show(padded)}",
            help="use a smaller window, more `padding`, or less stride and pooling before it",
        )


def vector(x: Value) -> Value:
    """Return `x` as floats with at least one axis."""
    return ops.real(ops.reshape(x, x.shape or (1,)))
