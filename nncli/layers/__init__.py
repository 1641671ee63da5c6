"""The built-in layers. They use only `nncli.plugin`, and register when this package is imported."""

from nncli.layers import (  # noqa: F401
    attention,
    components,
    convolution,
    expand,
    linear,
    normalisation,
    patches,
    pooling,
    predictors,
    recurrent,
    stochastic,
)
