"""Kernels generated for numba, one for each run of operations between matrix products."""
