"""This package turns the rows of a time series into examples of several rows.

`ordering` sorts the rows, `repeats` and `gaps` check their times, and `examples` finds where
windows fit and gathers them for a batch.
"""
