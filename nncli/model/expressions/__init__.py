"""The expression language of recipes: its evaluator and the functions that it can call."""
