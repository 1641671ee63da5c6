"""This package implements `TrainStep` for the `xla` engine. Importing its modules imports JAX.

`step.py` jits one function, of `gradients.py` and then `update.py`. It reads the arrays that
`weights.py` and `batches.py` keep on the devices.
"""
