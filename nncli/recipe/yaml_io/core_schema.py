"""The plain scalars of YAML 1.2, in which `no` is text and `1e-3` is a number."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple


class ScalarForm(NamedTuple):
    """One way to write a scalar without quotes, and the function that gives its value."""

    tag: str
    pattern: str
    read: Callable[[str], Any]


SCALARS = [
    ScalarForm("null", r"(?:~|null|Null|NULL|)\Z", lambda _: None),
    ScalarForm("bool", r"(?:true|True|TRUE|false|False|FALSE)\Z", lambda text: text[0] in "tT"),
    ScalarForm("int", r"[-+]?[0-9]{1,400}\Z", int),
    ScalarForm("int", r"(?:0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})\Z", lambda text: int(text, 0)),
    ScalarForm("float", r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?\Z", float),
    ScalarForm("float", r"[-+]?\.(?:inf|Inf|INF)\Z", lambda text: float(text.replace(".", ""))),
    ScalarForm("float", r"\.(?:nan|NaN|NAN)\Z", lambda _: float("nan")),
]


def plain_scalar(text: str) -> Any:
    """Return the value of a scalar that is written without quotes."""
    return next((form.read(text) for form in SCALARS if re.match(form.pattern, text)), text)
