"""This package compiles a kernel's source to machine code with LLVM.

The source is Python, and it is traced: run once on symbolic numbers and arrays, whose operations
each emit an LLVM instruction. Python's own loops and calls are therefore unrolled, and only the
loops of `control_flow` remain. Vectors are explicit, so nothing relies on an auto-vectoriser.
"""
