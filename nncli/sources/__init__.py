"""This package reads files, and data that a Python caller holds, into typed columns.

`opening.open_source` picks a reader from `formats` and returns a `Source`. The source's `columns`
parse their cells as numbers, dates or labels when a field asks for them.
"""
