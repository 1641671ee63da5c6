"""The `fused` engine's planning: which kernels a graph needs, and the source of each."""
