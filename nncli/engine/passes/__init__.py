"""This package has the rewrites that run on a graph after differentiation and before lowering.

`pipelines.py` runs them in order for each engine.
"""
