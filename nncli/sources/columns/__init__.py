"""This package holds the columns of a source, and parses cells as numbers, dates or labels.

`column` has the interface. The `_syntax` modules parse single texts, and the `_texts` modules
settle what a whole column's texts mean, in its own `notation` or in that of the training data.
"""
