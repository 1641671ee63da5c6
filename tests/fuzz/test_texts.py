"""Any text gives a recipe or a located error."""

import random
from contextlib import suppress

import pytest

from nncli.diagnostics import NncliError
from tests.fuzz.recipes import Writer
from tests.fuzz.seeds import MANY
from tests.fuzz.texts import DAMAGES

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, MANY), marks=pytest.mark.slow)], ids=str
)
def test_nearly_recipes(project, damage, seeds):
    for seed in seeds:
        check(project, damage, seed)


def check(project, damage, seed):
    example = Writer(draws := random.Random(seed)).example()
    project.data(**example.columns)
    path = project.folder / "net.yaml"
    path.write_text(text := damage(draws, example.recipe), encoding="utf-8")
    errors = project.errors(path, data=(with_data := seed % 4 > 0))
    assert all(each.span for each in errors), (seed, errors, text)
    if with_data and not errors:
        with suppress(NncliError):  # it may diverge, or index out of range
            project.train(path, "train.steps=1", "engine=numpy", "parallel.backend=none")
