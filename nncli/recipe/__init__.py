"""This package turns recipe text into validated options.

It reads YAML with source positions, merges includes and overrides, substitutes `$names`, and parses
expressions. It imports no NumPy.
"""
