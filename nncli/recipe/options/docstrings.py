"""This module reads attribute docstrings from a class's source, when they are first needed.

pydantic can do this as each class is made, but that slows the start of every command.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent


def attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the docstring of each annotated attribute of `cls` and of its bases."""
    return {name: text for base in reversed(cls.__mro__) for name, text in _own(base).items()}


@cache
def _own(cls: type) -> dict[str, str]:
    if cls.__module__.partition(".")[0] == "pydantic":
        return {}
    try:
        [definition] = ast.parse(dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):  # it is built in, or was made at run time
        return {}
    found = {}
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
