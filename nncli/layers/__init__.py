"""One file a family. Importing this package fills the registry."""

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
from nncli.model.containers import block, clone, inverse, loop, switch  # noqa: F401
