"""This package holds the columns of a source, and reads their cells as numbers, dates or labels."""
