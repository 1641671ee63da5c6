"""This package has the primitives that hold a subgraph: `Loop` and `When`.

Their gradient rules differentiate that subgraph, so they sit above `autodiff`.
"""
