"""This package trains a model.

`plan.py` checks a recipe against its data, and `launch.py` starts the ranks. On each, a `Trainer`
runs a `StageLoop` for every stage, which calls a `TrainStep` from `steps/` for every batch.
"""
