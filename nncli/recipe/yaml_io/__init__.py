"""This package reads YAML text as `Item`s, and writes plain data as YAML."""

from nncli.recipe.yaml_io.reading import MAX_CHARACTERS, MAX_DEPTH, parse_yaml
from nncli.recipe.yaml_io.writing import dump_yaml, flow_yaml

__all__ = ["MAX_CHARACTERS", "MAX_DEPTH", "dump_yaml", "flow_yaml", "parse_yaml"]
