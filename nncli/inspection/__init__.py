"""This package implements `inspect`, `layers` and `schema`, which describe a model or recipe."""
