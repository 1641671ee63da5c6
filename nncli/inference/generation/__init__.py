"""Feeding predictions back into the windows that they follow."""
