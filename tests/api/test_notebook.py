"""These tests cover what a notebook shows, and run the manual's example in a real kernel."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

import nncli

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs/notebook.ipynb"


def test_a_run_shows_its_scores_and_keeps_its_style_to_itself(project):
    name = "<img src=x>&"
    recipe = {
        "data": {"fields": {"x": {"type": "features"}, name: {"type": "number"}}},
        "model": {"out": {"type": "dense", "units": 1}},
        "outputs": {name: "out"},
        "train": {"epochs": 3},
    }
    run = nncli.train(recipe, "a&b", data={"x": [1, 2, 4], name: [2, 3, 5]})
    page, parser, tags, texts = run._repr_html_(), HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page)
    assert "img" not in tags and "svg" in tags and "a&b" in texts
    rmse = run.summary["metrics"]["train"][f"{name}.rmse"]
    assert float(texts[texts.index(f"{name}.rmse") + 1]) == pytest.approx(rmse, rel=1e-3)
    style, scope = texts[0], re.match(r'<div class="(\S+)', page)[1]
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert len(selectors) > 30
    assert all(each.strip().startswith((f".{scope}", "@media")) for each in selectors)
    shutil.rmtree(run)
    assert "rmse" in run._repr_html_() and repr(run) == "<nncli.Run 'a&b'>"


def test_the_example_has_no_outputs():
    cells = json.loads(EXAMPLE.read_bytes())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_example_runs_and_shows_progress(project, monkeypatch):
    for module in ("ipykernel", "sklearn"):
        pytest.importorskip(module)
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    shutil.copytree(ROOT / "recipes", "recipes")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir("recipes")
    updates = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"])
            return super().process_message(message, *arguments)

    notebook = Client(nbformat.read(EXAMPLE, 4)).execute()
    cells = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    _, (recipe,), (progress,), (run,), _, _, (accuracy,) = cells
    assert "species: {type: category}    # 3 classes" in recipe.data["text/plain"]
    assert updates[0]["text/plain"] == "0/6 folds" and "<progress" in updates[0]["text/html"]
    assert progress.data["text/plain"].startswith("Trained in")
    assert "species.accuracy" in run.data["text/html"] and "<svg" in run.data["text/html"]
    assert float(accuracy.text) > 0.95
