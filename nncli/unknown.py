"""`UNKNOWN` stands for a size that depends on the data, when a recipe is checked without it."""

from __future__ import annotations

from typing import Any


class Unknown(int):
    """An `Unknown` size equals any other, is ordered against none, and absorbs arithmetic.

    So a check written as `if a != b` or `if index >= size` passes, with no code of its own.
    """

    def __new__(cls) -> Unknown:
        return super().__new__(cls, 1)

    def _absorb(self, *_: Any) -> Any:
        return self

    def _no(self, _: object) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int)

    def __repr__(self) -> str:
        return "?"

    __hash__ = int.__hash__
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _no
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _absorb
    __mod__ = __rmod__ = __pow__ = __rpow__ = _absorb


UNKNOWN = Unknown()
