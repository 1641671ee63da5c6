"""One file a family. Each primitive keeps its shape, NumPy and gradient rules together."""
