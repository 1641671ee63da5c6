"""These tests cover how `nncli validate` reports errors, in each format."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def invalid(project, recipe):
    text = Path(recipe).read_text().replace("units: 8", "unts: 8").replace("epochs", "epohcs")
    return project.recipe(text, "bad, net.yaml").name


def test_every_error_shows_its_position_its_line_and_help(nncli, recipe, invalid):
    result = nncli("validate", invalid, recipe, status=1)
    assert result.stdout == f"{recipe}: ok\n"
    assert result.stderr.startswith(
        "error: unknown key `unts` in `hidden`\n"
        "    --> bad, net.yaml:8:25\n"
        "   8 |   hidden: {type: dense, unts: 8, activation: tanh}\n"
        "     |                         ^^^^\n"
        "help: did you mean `units`?\n"
    )
    assert "bad, net.yaml:11:9" in result.stderr


def test_json_lists_the_errors_of_all_recipes(nncli, recipe, invalid):
    assert nncli("validate", recipe, "--format", "json").json() == []
    records = nncli("validate", invalid, "gone.yaml", "--format", "json", status=1).json()
    assert [(r["file"], r["line"], r["column"], r["severity"]) for r in records] == [
        (invalid, 8, 25, "error"),
        (invalid, 11, 9, "error"),
        ("gone.yaml", 1, 1, "error"),
    ]


def test_github_annotations_escape_their_separators(nncli, invalid):
    lines = nncli("validate", invalid, "--format", "github", status=1).stdout.splitlines()
    assert sorted(line.rpartition("::")[0] for line in lines) == [
        "::error file=bad%2C net.yaml,line=11,col=9",
        "::error file=bad%2C net.yaml,line=8,col=25",
    ]


def test_no_data_opens_no_file_and_checks_the_rest(nncli, recipe, invalid):
    Path("rows.csv").unlink()
    assert "rows.csv" in nncli("validate", recipe, status=1).stderr
    nncli("validate", recipe, "--no-data")
    assert len(nncli("validate", invalid, "--no-data", "--format=json", status=1).json()) == 2


@pytest.mark.parametrize(("count", "shown"), [(5, 5), (15, 15), (35, 35), (100, 39)])
def test_many_errors_fit_a_screen(nncli, project, recipe, count, shown):
    nodes = {f"n{number}": f"missing{number}" for number in range(count)}
    lines = "".join(f"\n  {name}: {value}" for name, value in nodes.items())
    project.recipe(f"model:{lines}", "more.yaml")
    result = nncli("validate", recipe, "--with", "more.yaml", status=1)
    assert len(result.stderr.splitlines()) <= 40
    assert result.stderr.count("error: ") == shown
    assert (f"and {count - shown} more" in result.stderr) == (shown < count)


def test_a_recipes_text_is_not_read_as_markup_or_control_codes(nncli, recipe):
    result = nncli("validate", recipe, "--set", 'train={"[/b]:a:\\e[31m": 1}', status=1)
    assert "`[/b]:a:\\x1b[31m`" in result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    "content", [b"", b"[1, 2]", b"a: [", b"\xff\xfe\x00", b"data: 3\nmodel: 4", b"a: &a [*a]"]
)
@pytest.mark.parametrize("command", ["validate", "train", "inspect"])
def test_a_file_that_is_not_a_recipe_is_an_error(nncli, command, content):
    Path("odd.yaml").write_bytes(content)
    assert "odd.yaml" in nncli(command, "odd.yaml", status=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "validate",
        "validate net.yaml --format xml",
        "trian net.yaml",
        "evaluate run rows.csv --split test",
        "inspect net.yaml --trace --gradcheck",
        "inspect net.yaml --format dot --json",
        "inspect net.yaml --code --select hidden",
        "inspect net.yaml --rows 1",
        "inspect net.yaml --trace --rows 5-2",
        "inspect net.yaml --trace --rows 1,,2",
    ],
)
def test_a_usage_error_exits_with_2(nncli, arguments):
    assert "Usage" in nncli(*arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "yaml", "nncli.api"}),
        (
            ["validate", "net.yaml"],
            {"llvmlite", "pandas", "pooch", "PIL", "scipy", "nncli.export", "nncli.inspection"},
        ),
        (
            ["inspect", "net.yaml", "--no-timings", "--set", "engine=fused"],
            {"nncli.engine.llvm.cache"},
        ),
    ],
)
def test_a_command_imports_no_slow_library_that_it_does_not_need(recipe, arguments, unwanted):
    pytest.importorskip("llvmlite")
    command = [sys.executable, "-X", "importtime", "-m", "nncli", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported and not imported & unwanted
