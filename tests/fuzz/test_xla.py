"""These tests hold the `xla` engine against `reference` on random recipes, through training."""

import os
import random
import subprocess
import sys

import pytest

from nncli import api
from nncli.recipe.yaml_io.writing import dump_yaml
from tests.fuzz.recipes import Writer
from tests.fuzz.seeds import MANY
from tests.fuzz.test_recipes import TOLERANCES, check_engines_agree, check_saved_model
from tests.fuzz.test_updates import UpdatesWriter

pytest.importorskip("jax")
pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    "seed",
    [pytest.param(x, marks=() if x in (0, 2) else pytest.mark.slow) for x in range(MANY // 3)],
)
def test_recipes(project, seed):
    example = (UpdatesWriter if seed % 3 == 2 else Writer)(random.Random(seed)).example()
    example.recipe["engine"] = "xla"
    print(dump_yaml(example.recipe))
    project.data(**example.columns)
    plain = api.Overrides(["dtype=float64", "engine=reference"])
    subject = api.open_for_inspection(project.recipe(example.recipe), plain)
    start = subject.plan.initial_tensors(subject.stage), subject.stage.frozen
    run = check_engines_agree(example, project, start, ["xla"])
    # Each size of batch has its own program, which may round otherwise.
    check_saved_model(example, run, TOLERANCES[example.recipe["dtype"]] / 10)


@pytest.mark.parametrize("seed", ["[1]", pytest.param("", marks=pytest.mark.slow, id="all")])
def test_recipes_on_four_devices(seed):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "FUZZ_SEEDS": str(MANY // 2)}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "extended or slow"]
    subprocess.run(
        [*command, f"{__file__}::test_recipes{seed}"], env=os.environ | flags, check=True
    )
