"""This package defines the primitives, one family to a module.

Each primitive's class has its shape, NumPy and gradient rules, and the function of `ops` that
builds it stands beside it. A family imports only those before it in this order: constants,
elementwise, views, reductions, indexing, products.
"""
