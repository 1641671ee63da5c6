"""This package builds pretrained models from the YAML of their families and their config.json."""
