"""This package evaluates a recipe's expressions, and has the functions that they can call."""
