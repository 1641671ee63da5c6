"""This package compiles a graph into a program that runs it. `program.py` is the entry point.

A graph goes through `passes`, is lowered to steps on buffers (`lowering`), gets its memory planned
(`arena`), and becomes Python source (`codegen`). The `fused` engine's steps are kernels, which
`fused` plans and `llvm` compiles.
"""
