"""This package trains many models in one command: the folds of a recipe, and a search's trials."""
