"""This package is the `fused` engine's code generator.

It plans the loops, tiles and threads of each kernel, and writes the kernel's source as a few lines
of Python. The `llvm` package compiles that source.
"""
