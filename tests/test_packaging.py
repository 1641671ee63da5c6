"""These tests check pyproject.toml against the README and the source."""

import re
import shlex
import tomllib
from pathlib import Path

from nncli.diagnostics import missing_extra
from nncli.tracking.callback import _TRACKERS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = {name: needs for name, needs in EXTRAS.items() if name not in ("all", "test", "dev")}


def test_the_readme_lists_every_extra():
    table = (ROOT / "README.md").read_text(encoding="utf-8").split("| Extra |")[1].split("\n\n")[0]
    first_cells = "".join(re.findall(r"^\|([^|]*)", table, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(EXTRAS)


def test_errors_name_the_extras_that_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("nncli/**/*.py"))
    named = re.findall(r'missing_extra\([^()]*, "(\w+)"', source)
    assert {*named, *_TRACKERS} == set(FOR_USERS)  # a tracker's extra has its name


def test_an_error_gives_a_command_that_installs_the_extra_without_a_checkout():
    for extra, needs in FOR_USERS.items():
        (error,) = missing_extra("this", extra).diagnostics
        on_every_platform = [each for each in needs if ";" not in each]
        assert shlex.split(error.help) == ["run:", "pip", "install", *on_every_platform]


def test_every_dependency_has_a_lower_bound_and_is_installed_for_the_tests():
    needs = [*PROJECT["dependencies"], *(each for extra in FOR_USERS.values() for each in extra)]
    assert [each for each in needs if ">=" not in each] == []
    assert EXTRAS["all"] == [f"nncli[{','.join(sorted(FOR_USERS))}]"]
    assert "nncli[all,test]" in EXTRAS["dev"]
