"""This package implements one training step: gradients, their reduction, and the update."""
