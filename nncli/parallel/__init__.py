"""This package provides process groups and their collective operations.

It moves flat arrays and pickles between ranks, and knows nothing of models.
"""
