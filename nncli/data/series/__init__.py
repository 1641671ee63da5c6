"""This package turns the rows of a time series into examples of several rows.

`ordering` sorts the rows, `spacing` checks their times for repeats and gaps, and `examples` finds
where windows fit and gathers them for a batch.
"""
