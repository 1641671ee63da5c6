"""This module writes the pieces of YAML that all drafts share."""

from collections.abc import Iterator, Mapping

from nncli.diagnostics import printable
from nncli.recipe.yaml_io.writing import flow_yaml


def comment(text: str) -> str:
    return f"# {printable(text)}"


def scalar(value: object) -> str:
    """Return a scalar or a tuple of them as YAML, with `$` escaped."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(scalar, value))}]"
    return flow_yaml(value.replace("$", "$$") if isinstance(value, str) else value)


def data_lines(keys: Mapping[str, object]) -> Iterator[str]:
    """Yield the start of the `data` section, which has these keys."""
    yield "data:"
    yield from (f"  {key}: {scalar(value)}" for key, value in keys.items())
