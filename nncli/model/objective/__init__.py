"""This package builds a recipe's outputs, targets, loss and metrics as graph values."""
