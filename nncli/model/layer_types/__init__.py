"""This package has the base classes of layer types and their registry, and loads plug-ins."""
