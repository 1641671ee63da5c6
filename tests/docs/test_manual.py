"""These tests follow the manual page by page, as a reader would, beside a copy of `recipes/`.

- A block that follows the words "`NAME.EXT`:" is saved as that file.
- In `sh` blocks, `nncli` and `cd` are run. In `console` blocks, the output must match too.
- Other `python` blocks are run, and other `yaml` blocks that hold sections must fit the schema.
- A command is only parsed if it needs data that is not shipped, or if its block follows a comment
  that starts with `<!-- not run`.
"""

import os
import re
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import typer
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from nncli.cli.main import app
from nncli.diagnostics import Report
from nncli.inspection.language import schema
from nncli.recipe.recipe import read_recipe
from nncli.recipe.yaml_io.reading import parse_yaml
from tests.manual import FENCE, blocks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK = ("README.md",)


def needs_a_download(recipe):
    data = read_recipe(recipe, Report()).data
    sources = data.sources().values() if data else ()
    return not all(isinstance(each, Path) and each.exists() for each in sources)


def arguments_and_target(words):
    """Of a call of nncli, with globs expanded; and the file after a `>`."""
    end = next((at for at, word in enumerate(words) if word in (">", "|")), len(words))
    arguments = [
        str(each)
        for word in words[words.index("nncli") + 1 : end]
        for each in (re.fullmatch(r"[\w/]*\*\.\w+", word) and sorted(Path().glob(word))) or [word]
    ]
    return arguments, words[end + 1] if ">" in words[end : end + 1] else None


def run(words, shown):
    arguments, target = arguments_and_target(words)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == bool(shown and shown.startswith("error")), (words, result.output)
    assert not shown or result.output.split() == shown.split()
    if target:
        Path(target).write_text(result.stdout, encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in QUICK else pytest.mark.slow)
        for page in PAGES
    ],
)
def test_a_page_can_be_followed(project, no_plugins, page):
    shutil.copytree(ROOT / "recipes", "recipes")
    absent = {each.as_posix() for each in Path("recipes").glob("*.yaml") if needs_a_download(each)}
    for block in blocks(page):
        is_run = not block.lead.startswith("<!-- not run")
        if block.file:
            block.file.parent.mkdir(parents=True, exist_ok=True)
            block.file.write_text(block.text, encoding="utf-8")
        elif block.language == "python" and is_run:
            exec(compile(block.text, page.name, "exec"), {"__name__": "example"})
        for words, shown in block.commands():
            if not is_run or absent & set(words):
                absent.update(words[words.index("--out") + 1 :][:1] if "--out" in words else ())
            elif words[:1] == ["cd"] and Path(words[1]).is_dir():  # not after a `git clone`
                os.chdir(words[1])
            elif words[:1] == ["nncli"]:
                run(words, shown)


def test_every_command_has_options_that_exist():
    commands = typer.main.get_command(app).commands
    calls = [
        arguments_and_target(words)[0]
        for page in PAGES
        for block in blocks(page)
        for words, _ in block.commands()
        if "nncli" in words[:1] or ("nncli" in words and words[0] in ("mpiexec", "mpirun", "srun"))
    ]
    assert len(calls) > 30
    for name, *arguments in calls:
        if not name.startswith("-"):
            known = {"--help", *(each for option in commands[name].params for each in option.opts)}
            assert {each.partition("=")[0] for each in arguments if each[:2] == "--"} <= known


def test_every_part_of_a_recipe_fits_the_schema():
    validator, checked = Draft202012Validator(schema()), 0
    for page in PAGES:
        for block in (each for each in blocks(page) if each.language == "yaml"):
            report = Report()
            tree = parse_yaml(block.text, page.name, ROOT, report)
            report.raise_errors()
            if isinstance(tree.value, dict) and set(tree.value) & {
                "data",
                "model",
                "train",
                "load",
            }:
                validator.validate(tree.plain())
                checked += 1
    assert checked > 10


def test_every_link_within_the_manual_leads_somewhere():
    def prose(page):
        return FENCE.sub(r"\1", page.read_text(encoding="utf-8"))

    def anchors(page):
        headings = re.findall(r"^#+ (.*)", prose(page), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


@pytest.mark.slow
def test_the_readme_image_is_drawn_from_a_real_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    runpy.run_path(ROOT / "docs/images/train.py")["draw"](tmp_path / "train.svg")
    texts = ElementTree.parse(tmp_path / "train.svg").iterfind(".//{*}text")
    shown = " ".join("".join(each.text for each in texts).split())
    assert shown.count("epoch ") == 1 and "digit.accuracy" in shown and "Next: nncli" in shown
