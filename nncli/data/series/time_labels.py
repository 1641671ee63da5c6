"""This module writes new times in the notation of a file's own, or else in ISO 8601.

A notation is learned from examples: each run of digits or letters in a label must be the same
part of the date in all of them, or never change.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np

from nncli.sources.chunks import Array
from nncli.sources.columns.gregorian import MONTH_NAMES

Writer = Callable[[datetime], str]

_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+|.", re.DOTALL)
_NUMBER = re.compile(r"(\D*?)(-?[0-9]+)(?:([.,])([0-9]+))?(\D*)")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_PACKED = ["%Y%m", "%m%Y", "%G%V", "%Y%j", "%y%m%d", "%d%m%y", "%m%d%y", "%Y%m%d", "%d%m%Y"]
_PACKED += ["%m%d%Y", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]


def _digits(part: Callable[[datetime], int]) -> list[Writer]:
    return [lambda time: f"{part(time):02}", lambda time: str(part(time))]


def _words(word: Writer) -> list[Writer]:
    def writer(case: Callable[[str], str], length: int | None) -> Writer:
        return lambda time: case(word(time)[:length])

    return [writer(case, n) for case in (str.title, str.upper, str.lower) for n in (3, None)]


def _packed(code: str) -> Writer:
    return lambda time: time.strftime(code)


_PARTS: dict[str, list[Writer]] = {
    "iso year": _digits(lambda time: time.isocalendar().year),
    "year": [*_digits(lambda time: time.year), lambda time: f"{time.year % 100:02}"],
    "month": _digits(lambda time: time.month) + _words(lambda time: MONTH_NAMES[time.month - 1]),
    "day": _digits(lambda time: time.day),
    "hour": _digits(lambda time: time.hour) + _digits(lambda time: (time.hour - 1) % 12 + 1),
    "minute": _digits(lambda time: time.minute),
    "second": _digits(lambda time: time.second),
    "half day": _words(lambda time: "pm" if time.hour >= 12 else "am"),
    "quarter": _digits(lambda time: (time.month + 2) // 3),
    "week": _digits(lambda time: time.isocalendar().week),
    "weekday": _words(lambda time: _WEEKDAYS[time.weekday()]),
    "packed": list(map(_packed, _PACKED)),
}
"""The ways to write each part of a date. Of two parts that fit the examples, the first wins."""


def date_labels(new: Array, known: Array, texts: Sequence[str], suffix: str = "") -> list[str]:
    """Write the dates `new` as `texts` write the dates `known`. ISO times end with `suffix`."""
    every = np.concatenate([known, new])
    if every.max() < np.datetime64("10000") and (writers := _writers(known.tolist(), texts)):
        labels = ["".join(write(time) for write in writers) for time in new.tolist()]
        # A part that never changed in the examples may have been taken for fixed text.
        if len({*labels, *texts}) == len(np.unique(every)):
            return labels
    if (every == every.astype("datetime64[D]")).all() and not suffix:
        return list(np.datetime_as_string(new, "D"))
    is_whole = (every == every.astype("datetime64[s]")).all()
    return [text + suffix for text in np.datetime_as_string(new, "s" if is_whole else "ms")]


def _writers(times: Sequence[datetime], texts: Sequence[str]) -> list[Writer] | None:
    """Return a writer for each token of the labels, or None if one has no explanation."""
    rows = [tuple(_TOKEN.findall(text)) for text in texts]
    if len(set(map(len, rows))) > 1:
        return None

    def fitting(writers: list[Writer], tokens: Sequence[str]) -> Writer | None:
        pairs = list(zip(times, tokens, strict=True))
        return next((x for x in writers if all(x(time) == token for time, token in pairs)), None)

    columns, unused, found = list(zip(*rows, strict=True)), dict(_PARTS), []
    if not re.search(r"(?i)(?<![a-z])(?:[ck]?w|wk|week)\W?[0-9]", texts[0]):
        del unused["iso year"], unused["week"]
    else:
        del unused["month"], unused["day"]
    for tokens in columns:
        fits = ((part, fitting(writers, tokens)) for part, writers in unused.items())
        part, writer = next((each for each in fits if each[1]), ("", None))
        if writer is None and len(set(tokens)) > 1:
            return None
        unused.pop(part, None)
        found.append(writer or _fixed(tokens[0]))
    return found


def _fixed(text: str) -> Writer:
    return lambda _: text


def number_labels(new: Array, known: Array, texts: Sequence[str]) -> list[str] | None:
    """Write the numbers `new` as `texts` write `known`, with any words around them."""
    found = [each for text in texts if (each := _NUMBER.fullmatch(text))]
    if len(found) < len(texts):
        return None
    written = np.array([float(f"{each[2]}.{each[4] or 0}") for each in found])
    if not np.allclose(np.abs(written), np.abs(known), rtol=1e-12):  # as in `1,000` or `S1E10`
        return None
    last, lengths = found[-1], [len(each[4] or "") for each in found]
    before = last[1] + ("-" if written[-1] < 0 <= known[-1] else "")  # the dash of `week-2`
    mark = next((each[3] for each in found if each[3]), ".")
    is_padded = any(re.match("0[0-9]", each[2]) for each in found)
    width = min(len(each[2]) for each in found) if is_padded else 0
    labels = []
    for value in new.tolist():
        text = f"{value:0{width}.{max(lengths)}f}"
        if min(lengths) < max(lengths):
            text = text.rstrip("0").ljust(text.index(".") + 1 + min(lengths), "0").rstrip(".")
        labels.append(before + text.replace(".", mark) + last[5])
    return labels
