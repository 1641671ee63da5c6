"""One file a family. Importing this package fills the registry."""

from nncli.model.layers import (  # noqa: F401
    attention,
    containers,
    convolution,
    linear,
    loop,
    normalisation,
    pooling,
    recurrent,
    stochastic,
    switch,
)
