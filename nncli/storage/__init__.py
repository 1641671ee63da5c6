"""This package reads and writes saved files: models, checkpoints, run folders and predictions."""
