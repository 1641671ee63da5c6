"""The plain scalars of YAML 1.2, in which `no` is text and `1e-3` is a number."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

# Tag, spelling and value.
SCALARS: list[tuple[str, re.Pattern[str], Callable[[str], Any]]] = [
    ("null", re.compile(r"(?:~|null|Null|NULL|)\Z"), lambda _: None),
    ("bool", re.compile(r"(?:true|True|TRUE|false|False|FALSE)\Z"), lambda text: text[0] in "tT"),
    ("int", re.compile(r"[-+]?[0-9]{1,400}\Z"), int),
    ("int", re.compile(r"(?:0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})\Z"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?\Z"), float),
    (
        "float",
        re.compile(r"(?:[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))\Z"),
        lambda text: float(text.replace(".", "")),
    ),
]
