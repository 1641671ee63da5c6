"""The NumPy side of fitted layers: their statistics, and the interface that solves them."""
