"""The base classes of layer types, their registry, and the loading of plug-ins."""
