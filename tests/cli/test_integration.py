"""These tests cover the pre-commit hook, the manual's workflow, and completion."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from nncli.model.layer_types.base import LAYERS

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]


@pytest.fixture
def recipes(recipe):
    """Their data is not beside them."""
    text = Path(recipe).read_text()
    Path("recipes").mkdir()
    Path("recipes/good.yaml").write_text(text)
    Path("recipes/bad.yaml").write_text(text.replace("epochs", "epohcs"))


def test_the_hook_passes_a_good_recipe_and_stops_a_bad_one(nncli, recipes):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    command = [*shlex.split(hook["entry"])[1:], *hook["args"]]
    nncli(*command, "recipes/good.yaml")
    assert "recipes/bad.yaml:11:9" in nncli(*command, "recipes/bad.yaml", status=1).stderr
    names = ["recipes/a.yaml", "x/recipes/b.yml", "recipes/parts/c.yaml", ".github/d.yaml"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:2]


def test_the_workflow_annotates_the_line_of_the_error(nncli, recipes):
    *_, workflow = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/integration.md").read_text(), re.S
    )
    _, *words = shlex.split(yaml.safe_load(workflow)["jobs"]["validate"]["steps"][-1]["run"])
    expanded = [each for word in words for each in sorted(Path().glob(word)) or [word]]
    (line,) = nncli(*expanded, status=1).stdout.splitlines()
    assert line.startswith("::error file=recipes/bad.yaml,line=11,col=9::")


@pytest.mark.parametrize(("typed", "offered"), [("com", "compare"), ("validate --no", "--no-data")])
def test_a_shell_completes_commands_and_options(spawn, typed, offered):
    words = {"COMP_WORDS": f"nncli {typed}", "COMP_CWORD": str(len(typed.split()))}
    answer, _ = spawn(env={"_NNCLI_COMPLETE": "complete_bash", **words}).communicate()
    assert answer.decode().split() == [offered]


def test_an_editor_is_offered_every_layer_type(nncli):
    node = nncli("schema").json()["$defs"]["Node"]
    assert set(node["properties"]["type"]["examples"]) == set(LAYERS)
