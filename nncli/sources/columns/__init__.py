"""This package holds the columns of a source, and parses cells as numbers, dates or labels.

`column` has the interface. For a `text_column`, `numbers` and `dates` settle what the texts mean,
in the column's own `Notation` or in that of the training data.
"""
