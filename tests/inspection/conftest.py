"""This module has the fixture that opens a recipe for inspection."""

import pytest

from nncli import api


@pytest.fixture
def opened(project):
    def open_recipe(recipe, *sets, **options):
        return api.open_for_inspection(project.recipe(recipe), api.Overrides(sets), **options)

    return open_recipe
