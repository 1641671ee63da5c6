"""This package turns image files and arrays of pixels into the 0..1 values of an `image` field.

`decoding` reads one file and `loading` a column of them. `pixels` picks the values of black and
white, and fills a batch.
"""
