"""This package runs graphs through JAX and XLA, on a GPU or a CPU. `lowering.py` is the entry.

JAX is an extra, so the rest of nncli imports these modules only once the engine is `xla`.
"""
