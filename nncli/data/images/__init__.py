"""This package turns image files and arrays of pixels into the 0..1 values of an `image` field.

`decoding` reads one file, `loading` a column of them, `scale` picks the values of black and white,
and `pixels` fills a batch.
"""
