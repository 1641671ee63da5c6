"""The NumPy side of fitted layers: their statistics, and the linear algebra that solves them."""
