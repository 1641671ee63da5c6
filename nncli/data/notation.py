"""How text spells numbers and missing values."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncli.data.arrow import Cells, from_numpy, from_texts, matches, to_numpy
from nncli.data.chunks import Array

MISSING = r"(?i:|#?n/?a|<na>|[+-]?nan|nat|null|nil|none|\\n|\?|\.|--?)"

_SIGN = r"[+\-\x{2212}]?"
_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # these group thousands in any notation


def _number(point: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+"
    return rf"{_SIGN}(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", "."), None: _number(".", "")}
"""By decimal mark. While that is unsettled, `1,234` could be either and so is no number."""
ANY_NUMBER = f"{NUMBER['.']}|{NUMBER[',']}"
AMOUNT = rf"\(?{_SIGN}\p{{Sc}}? ?(?:{ANY_NUMBER})-?(?: ?[%\p{{Sc}}]| [\pL°/²³]{{1,5}})?\)?"
"""A number, perhaps with a currency, a percent sign or a unit."""
_GAP = r"[ \x{a0}\x{202f}]?"


def without_signs(texts: Cells) -> Cells:
    """`$5`, `(5)` and `5%` as `5`, `-5` and `5e-2`.

    A currency or percent sign goes only if no other is as common, and most numbers have it.
    """
    if not (is_marked := matches(texts, r".*[%(\p{Sc}].*")).any():
        return texts
    texts = pc.replace_substring_regex(texts, r"^(\p{Sc}?) ?\(([^-+()]+)\)$", r"-\1\2")
    found = pc.extract_regex(texts.filter(from_numpy(is_marked)), r"(?P<sign>[%\p{Sc}])")
    signs = pc.value_counts(found.flatten()[0].drop_null()).to_pylist()
    most = max(signs, key=lambda each: each["counts"], default=None)
    if most is None or 2 * most["counts"] <= matches(texts, r".*[1-9].*").sum():
        return texts
    if (sign := re.escape(most["values"])) == "%":
        bare = pc.replace_substring_regex(texts, rf"(\d){_GAP}%$", r"\1e-2")
        # Among percentages, `5` could be 5% or 500%.
        unsigned = pc.replace_substring_regex(texts, r"^(.*[1-9][^%]*)$", r"\1?")
        return pc.if_else(from_numpy(is_marked), bare, unsigned)
    return pc.replace_substring_regex(texts, rf"^({_SIGN}){sign}{_GAP}|{_GAP}{sign}$", r"\1")


def infer_decimal(cells: list[str]) -> str | None:
    """The decimal mark, if some cells can be read with it only, and none with the other only."""
    texts = from_texts([cell for cell in cells if len(cell) < 40])
    texts = pc.replace_substring_regex(texts, rf"{_GAP}[%\p{{Sc}}]{_GAP}", "")
    point, comma = matches(texts, NUMBER["."]), matches(texts, NUMBER[","])
    by_point, by_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if by_point == by_comma else "." if by_point else ","


def cast_numbers(texts: Cells) -> Array | None:
    """The quick way: every text is a plain number or null, or else the result is `None`."""
    with suppress(pa.ArrowInvalid):
        texts[:100].cast(pa.float64())  # a failing cast is slow, so let it fail early
        return to_numpy(texts.cast(pa.float64()), np.nan)
    return None


def parse_numbers(texts: Cells, decimal: str | None) -> Array:
    """Trimmed texts as float64, with NaN for each that is not a number."""
    valid = matches(texts, NUMBER[decimal])
    plain = texts.filter(from_numpy(valid))
    plain = pc.replace_substring_regex(plain, f"[{_SPACES}{'.' if decimal == ',' else ','}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\N{MINUS SIGN}", "-")
    values = np.full(len(texts), np.nan)
    values[valid] = to_numpy(plain.cast(pa.float64()))
    return values
