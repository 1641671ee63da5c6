"""This package turns a recipe's nodes into a graph for one row and a table of tensors.

`model.ModelSpec.build` is the entry point, and returns a `Model`. Importing the package
registers the container types, which are part of the recipe language.
"""

from nncli.model.containers import block, clone, inverse, loop, sequential, state, switch  # noqa: F401
from nncli.model.pretrained import layer  # noqa: F401
