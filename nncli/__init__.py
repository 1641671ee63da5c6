"""Train neural networks from YAML, fast, on a CPU."""

__version__ = "0.1.0"
