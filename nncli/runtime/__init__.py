"""This package runs compiled graphs on batches of rows, in one process or several."""
