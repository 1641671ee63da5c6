"""A fitted layer as training sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nncli.diagnostics import NncliError, Span
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.estimators.directions import Directions, rounding, varying
from nncli.model.estimators.statistics import Moments

if TYPE_CHECKING:
    from nncli.model.layer_types.fitted import FittedLayer


Solution = dict[str, Array]


@dataclass(frozen=True, eq=False)
class FitTask:
    """A fitted layer in a model, with all its copies."""

    layer: FittedLayer
    owners: tuple[str, ...]
    """The path of each copy."""
    family: str
    span: Span | None
    values: Mapping[str, Value]
    """What it gathers from, by the names of `Sample`: `[copies, pooled slices, entries]`."""
    classes: int | None = None
    field: str | None = None
    """The field that is its target, if one is."""

    @property
    def name(self) -> str:
        return self.owners[0] if len(self.owners) == 1 else self.family

    @property
    def width(self) -> int:
        return self.values["x"].shape[2]


@dataclass(frozen=True)
class FitProblem:
    """One copy, about to be solved."""

    task: FitTask
    path: str
    dtype: str
    units: int | None
    """How many components its tensors have. None asks how many the data gives."""
    labels: Sequence[str] = ()

    def error(self, message: str, help: str) -> NncliError:
        return NncliError(f"`{self.path}` {message}", self.task.span, help=help)

    def label(self, number: int) -> str:
        return f"`{self.labels[number] if number < len(self.labels) else number}`"

    def check_rows(self, moments: Moments) -> None:
        if moments.count < 2:
            message = f"needs at least 2 training rows, but has {moments.count:.0f}"
            raise self.error(message, "give it more data")

    def directions(self, moments: Moments, units: int | None = None) -> Directions:
        self.check_rows(moments)
        varies, noise = varying(moments, self.dtype), rounding(moments, self.dtype)
        found = Directions.of(moments.covariance, varies, noise)
        if found.rank < (units or 1):
            wanted = f"{units} units" if (units or 1) > 1 else "an input that varies"
            cause = "constant columns, and those that others determine, add nothing"
            if moments.count <= len(moments.mean):
                cause = f"there are only {moments.count:.0f} training rows"
            raise self.error(
                f"needs {wanted}, but its input has rank {found.rank}",
                f"lower `units` to {found.rank}: {cause}" if found.rank else cause,
            )
        return found
