"""This module profiles a table of time series, and chooses a forecaster's window and splits."""

from collections.abc import Iterator
from dataclasses import dataclass

from nncli.diagnostics import NncliError, Report
from nncli.drafting.profile import InitOptions
from nncli.recipe.data_options import DataOptions
from nncli.sources.source import Source


@dataclass(frozen=True)
class SeriesProfile:
    """A `SeriesProfile` holds all that the draft of a forecaster says about a table."""

    target: str

    def summary(self) -> Iterator[str]:
        """Yield lines for the user."""
        yield f"Forecast of `{self.target}`."


def profile_series(
    source: Source, init_options: InitOptions, reading: DataOptions, report: Report
) -> SeriesProfile:
    """Find the series, their time step and their season."""
    raise NncliError("`init` can't draft a forecaster yet")
