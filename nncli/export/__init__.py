"""This package writes a model in forms that other tools read: ONNX, diagrams and HTML."""
