"""Writing a model in forms that other tools read: ONNX, diagrams and the HTML report."""
