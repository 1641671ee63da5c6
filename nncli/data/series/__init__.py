"""This package turns the rows of a time series into examples of several rows.

`ordering` sorts the rows, `repeats` and `gaps` check their times, `examples` finds where windows
fit, and `windows` gathers them for a batch.
"""
