"""A kernel's source to machine code.

The source is Python, and it is run once, on stand-ins for numbers and memory. Each operation on
them writes down its LLVM instruction, so Python's own loops and calls are unrolled, and only those
of `control` remain. Vectors are explicit: nothing depends on what an optimiser happens to find.
"""
