"""`nncli.plugin` is documented, and does not depend on the built-in layers being loaded."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from nncli import plugin

ROOT = Path(__file__).parents[2]
TAKES_A_NAME = """
import sys
from nncli.plugin import Layer, layer
assert "nncli.layers" not in sys.modules
@layer(sys.argv[1])
class Mine(Layer): ...
"""


def test_the_manual_names_the_whole_interface():
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/plugins.md").read_text("utf-8")))
    assert set(plugin.__all__) <= set(re.findall(r"\w+", code))


@pytest.mark.extended
@pytest.mark.parametrize("name", ["dense", "loop"])
def test_a_plugin_that_is_imported_first_cannot_take_a_built_in_name(name):
    command = [sys.executable, "-c", TAKES_A_NAME, name]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert f"there is a layer `{name}` already" in result.stderr
