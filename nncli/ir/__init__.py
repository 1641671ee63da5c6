"""This package is the intermediate representation: graphs, primitives and their transforms.

A graph describes the computation for one row of a batch. The package knows nothing of recipes,
files or layers.
"""
