"""This package exports a trained model as an ONNX file.

`model` builds one IR graph from raw inputs to outputs, and `graphs` translates it. The rule for
each primitive is in `arithmetic`, `movement`, `products` or `control`.
"""
