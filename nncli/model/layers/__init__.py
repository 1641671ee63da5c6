"""One file a family. Importing this package fills the registry."""

from nncli.model.layers import (  # noqa: F401
    attention,
    clone,
    components,
    containers,
    convolution,
    expand,
    inverse,
    linear,
    loop,
    normalisation,
    patches,
    pooling,
    predictors,
    recurrent,
    stochastic,
    switch,
)
