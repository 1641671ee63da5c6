"""This package serves a trained model over HTTP. It needs the `serve` extra."""
