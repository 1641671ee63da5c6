"""The graph, its primitives and differentiation. Knows nothing of YAML, files or layers."""

# Primitives write their gradients with `ops`, which is made of primitives. This enters the circle.
from nncli.ir import ops as ops
