"""One file a family. Importing this package fills the registry."""

from nncli.model.layers import containers, linear, stochastic

__all__ = ["containers", "linear", "stochastic"]
