"""One file a family. Importing this package fills the registry."""

from nncli.model.layers import (
    attention,
    containers,
    convolution,
    linear,
    normalisation,
    pooling,
    stochastic,
)

__all__ = [
    "attention",
    "containers",
    "convolution",
    "linear",
    "normalisation",
    "pooling",
    "stochastic",
]
