"""These tests draft recipes for tiny pretrained models with `init --model`, and train them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

from nncli import api
from nncli.cli.main import app
from nncli.diagnostics import NncliError
from nncli.drafting import tuning_settings
from tests.pretrained.models import CASES, ROOT, write_model
from tests.tiny_tokenizers import json_lines, tokenizer_source

QUICK = ("engine=numpy", "parallel.backend=none")
ROWS = 40
TEXTS = [" ".join("abc"[n // 3**k % 3] for k in range(4)) for n in range(ROWS)]
LABELS = ["yes" if text[0] == "a" else "no" for text in TEXTS]


def tiny(project, name):
    """Write a tiny model into the folder `name`, with room for its tokenizer and these texts."""
    random, config, tensors = np.random.default_rng(0), {}, CASES[name].start
    if name in ("bert", "llama"):
        config = {"vocab_size": 400, "max_position_embeddings": 9 if name == "bert" else 256}
        tensors = {
            key: random.normal(size=(400, *x.shape[1:])) if x.shape[:1] == (13,) else x
            for key, x in tensors.items()
        }
    folder = write_model(project, name, config=config, tensors=tensors).rename(name)
    if config:
        tokenizer = "word_pieces" if name == "bert" else "byte_pairs"
        shutil.copytree(tokenizer_source(project.folder, tokenizer), folder, dirs_exist_ok=True)
    else:
        processor = {"image_processor_type": "ViTImageProcessor", "size": 6}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return name


def table(name="rows.jsonl", /, **columns):
    Path(name).write_text(json_lines(**columns))
    return Path(name)


def pictures(folder="pets"):
    """Write dark and light pictures into a folder for each class, and return their paths."""
    random = np.random.default_rng(0)
    paths = [Path(folder, ("dark", "light")[n % 2], f"{n}.png") for n in range(20)]
    for n, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 40, (6, 6, 3), np.uint8) + np.uint8(200 * (n % 2))
        Image.fromarray(pixels).save(path)
    return paths


def drafted(data, model, target="", out=None, **options):
    draft = api.init(Path(data), api.InitOptions(target, model=model, **options), out=out)
    return draft, yaml.safe_load(draft.text)


def test_few_texts_get_the_ridge_regression_of_the_frozen_model(project):
    y = np.random.default_rng(0).normal(size=ROWS)
    data = table(id=range(ROWS), review=TEXTS, score=y.tolist(), shop=["x", "y"] * 20)
    draft, recipe = drafted(data, tiny(project, "bert"), "score")
    assert "Left out: id, shop." in draft.profile.summary() and "Left out: id" in draft.text
    assert recipe["data"]["split"] == {"folds": 5} and "stages" not in recipe["train"]

    run = project.train(draft.path, *QUICK, "data.split=null", "outputs.x=scaled")
    found = api.predict(run.folder, data)
    x, decay = found["x"] - found["x"].mean(0), recipe["train"]["optimizer"]["weight_decay"]
    assert np.sqrt(x.var(0).sum()) == pytest.approx(10, rel=0.15)
    weight = np.linalg.solve(x.T @ x + ROWS * decay / 2 * np.eye(6), x.T @ (y - y.mean()))
    np.testing.assert_allclose(found["score"], y.mean() + x @ weight, atol=2e-3)


@pytest.mark.slow
def test_enough_texts_are_fine_tuned_and_never_end_below_the_head(project, monkeypatch):
    monkeypatch.setattr(tuning_settings, "_FEWEST_TO_TUNE", ROWS)
    data = table(**{"text": TEXTS, "class": LABELS})
    test = table("test.jsonl", **{"text": ["c c c c c", "a a a a a"], "class": ["no", "yes"]})
    draft, recipe = drafted(data, tiny(project, "bert"), "class", test=test)
    assert recipe["data"]["test"] == "test.jsonl" and "test" not in recipe["data"]["split"]
    ruinous = "train.stages.whole={optimizer: {lr: 10}, epochs: 1}"
    run = project.train(draft.path, *QUICK, ruinous)
    (accuracy,) = (key for key in run.log[0]["valid"] if key.endswith("accuracy"))
    head = [x["valid"][accuracy] for x in run.log if x["stage"] == "head"][-1]
    assert run.summary["metrics"]["valid"][accuracy] == head > run.log[-1]["valid"][accuracy]

    monkeypatch.setattr(tuning_settings, "_MOST_TUNING_SECONDS", 1e-9)
    draft, recipe = drafted(data, "bert", "class", Path("costly.yaml"))
    assert "stages" not in recipe["train"] and "an epoch would take" in draft.text


@pytest.mark.parametrize("target", ["head", "2 $ {a}: #b"])
def test_a_pair_is_read_in_the_tables_order_whatever_the_names(project, target):
    short = [text[:5] for text in TEXTS]
    columns = {"$a": short, "b, c": TEXTS, "third": ["a b c"] * ROWS, target: [*LABELS[1:], ""]}
    _, recipe = drafted(table(**columns), tiny(project, "bert"), target)
    assert recipe["data"]["fields"]["text"]["columns"] == ["$$a", "b, c"]
    assert recipe["data"]["blanks"] == "drop"


def test_rows_of_one_subject_stay_in_one_split(project):
    users = np.arange(ROWS) // 4
    data = table(text=TEXTS, user_id=users.tolist(), y=np.where(users % 2, "p", "q").tolist())
    assert drafted(data, tiny(project, "bert"), "y")[1]["data"]["group"] == "user_id"


@pytest.mark.slow
def test_a_folder_of_pictures_gives_a_classifier_from_the_command_line(project):
    paths, model = pictures(), tiny(project, "dinov2")
    said = CliRunner().invoke(app, ["init", "pets", "--model", model, "--out", "sub"]).stdout
    assert "(20 rows, 2 classes)" in said
    run = project.train(Path("sub/pets.yaml"), *QUICK, "data.split.folds=2", "train.steps=10")
    assert run.summary["metrics"]["valid"]["label.accuracy"] == 1
    assert api.predict(run.folder, paths[1])["label"].tolist() == ["light"]


@pytest.mark.slow
def test_a_table_can_name_the_pictures(project):
    paths = [*map(str, pictures()[:-1]), ""]
    data = table(note=TEXTS[:20], photo=paths, light=[n % 2 + 0.1 * n for n in range(20)])
    _, recipe = drafted(data, tiny(project, "vit"), "light")
    assert recipe["data"]["fields"]["image"]["column"] == "photo"
    assert recipe["data"]["fields"]["light"]["type"] == "number"


def conversations():
    return [[{"role": "user", "content": x}, {"role": "assistant", "content": "a"}] for x in TEXTS]


@pytest.mark.parametrize(
    ("columns", "target", "keys"),
    [
        ({"q": TEXTS, "a": LABELS}, "a", {"prompt": "q", "answer": "a"}),
        ({"source": LABELS, "messages": conversations()}, "", {"chat": "messages"}),
        ({"n": range(ROWS), "story": TEXTS}, "", {"column": "story"}),
        (None, "", {}),
    ],
)
def test_a_language_model_gets_adapters(project, columns, target, keys):
    data = table(**columns) if columns else Path("plays.txt")
    if not columns:
        data.write_text("\n\n".join(TEXTS * 40))
    _, recipe = drafted(data, tiny(project, "llama"), target)
    assert recipe["data"]["fields"] == {"text": {"type": "tokens", "tokenizer": "$base", **keys}}
    assert recipe["lora"]["targets"] == ["lm"]


@pytest.mark.slow
def test_a_language_model_classifies_when_asked(project):
    data, model = table(q=TEXTS, a=LABELS), tiny(project, "llama")
    assert "lora" not in drafted(data, model, "a", task="classification")[1]


@pytest.mark.parametrize(
    ("model", "data", "target", "problem"),
    [
        ("bert", "pets", "", "an encoder of texts, but .*pets holds pictures"),
        (
            "bert",
            {"photo": [f"{n}.png" for n in range(ROWS)], "y": LABELS},
            "y",
            "no column of texts",
        ),
        ("bert", {"x": range(ROWS), "y": LABELS}, "y", "no column of texts"),
        ("bert", {"q": TEXTS, "a": TEXTS[::-1]}, "a", "only a language model writes"),
        ("bert", {"q": TEXTS}, "", "no `--target`"),
        ("bert", "plays.txt", "", "running text"),
        (
            "vit",
            {"q": TEXTS, "y": LABELS},
            "y",
            "a model of pictures, but .* no column of pictures",
        ),
        ("vit", "pets/dark", "", "have no classes"),
        ("llama", {"q": TEXTS, "a": TEXTS[::-1]}, "", "has texts in both `q`.* `a`"),
        ("llama", {"q": TEXTS[:5], "a": LABELS[:5]}, "a", "too few"),
    ],
)
def test_a_model_that_does_not_suit_the_data_is_an_error(project, model, data, target, problem):
    pictures()
    Path("plays.txt").write_text("a b")
    with pytest.raises(NncliError, match=problem):
        drafted(table(**data) if isinstance(data, dict) else data, tiny(project, model), target)
    assert not list(project.folder.glob("*.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "model"),
    [("minilm", "bert"), ("dinov2", "dinov2"), ("smollm2-lora", "llama")],
)
def test_the_shipped_recipes_train_on_a_tiny_model(project, recipe, model):
    sets = [*QUICK, f"vars.base={tiny(project, model)}"]
    sets += {
        "bert": [f"data.train={table(text=TEXTS, category=LABELS)}", "data.test=null"],
        "dinov2": [f"data.train={pictures()[0].parents[1]}"],
        "llama": ["train.steps=2"],
    }[model]
    run = project.train(ROOT / f"recipes/{recipe}.yaml", *sets)
    assert run.summary["steps"] and np.isfinite(run.summary["metrics"]["valid"]["loss"])


def test_a_script_without_spaces_counts_as_prose(project):
    reviews = [text.translate(str.maketrans("abc ", "好坏卡的")) for text in TEXTS]
    data = table(city=["New York", "San Jose"] * (ROWS // 2), review=reviews, y=LABELS)
    _, recipe = drafted(data, tiny(project, "bert"), "y")
    assert recipe["data"]["fields"]["text"]["column"] == "review"


def test_conversations_in_another_layout_are_not_learned_as_prose(project):
    chats = [[{"from": "human", "value": x}, {"from": "gpt", "value": "a"}] for x in TEXTS]
    with pytest.raises(NncliError, match="message 1 has no `role`"):
        drafted(table(conversations=chats), tiny(project, "llama"))


def test_a_model_with_nothing_trained_does_not_ignore_another_column(project):
    data, model = table(prompt=["a"], q=["b"]), Path(tiny(project, "llama"))
    with pytest.raises(NncliError, match="the field `text` cannot change"):
        api.predict(model, data, api.Overrides(["data.fields.text.prompt=q"]))
