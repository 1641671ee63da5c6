"""This package divides rows into training, validation and test splits, and keeps those apart."""
