"""Graph to running code: rewrites, the buffer plan, and the three engines."""
