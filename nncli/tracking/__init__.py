"""This package logs runs to TensorBoard and MLflow, from the events of training."""
