"""Solving fitted layers from statistics of the training rows."""
