"""This module writes the recipe of a forecaster."""

from collections.abc import Mapping

from nncli.drafting.series_profile import SeriesProfile
from nncli.drafting.yaml_text import data_lines


def forecaster_text(profile: SeriesProfile, data: Mapping[str, object]) -> str:
    """Return the recipe. `data` has the keys that name the table and say how to read it."""
    return "\n".join(data_lines(data)) + "\n"
