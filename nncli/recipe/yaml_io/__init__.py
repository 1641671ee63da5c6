"""This package reads YAML text as `Item`s, and writes plain data as YAML."""
