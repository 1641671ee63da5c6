"""These tests serve series, pictures, fitted layers, and models whose rows are not independent."""

import base64
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("starlette")
pytest.importorskip("httpx")

import nncli
from nncli.serving.cells import RequestCells
from nncli.serving.mlflow_routes import _rendered
from nncli.serving.predicting import Params, Prediction
from tests.serving.servers import assert_same, invoke, refusal, served

pytestmark = pytest.mark.extended


def answers(client, *requests):
    """Return the bodies or errors of requests that are in one batch."""
    predictor = client.model.predictor
    given = [Prediction(RequestCells(x, predictor.columns), Params(), _rendered) for x in requests]
    found = dict(pair for some in predictor.answer(given) for pair in some)
    return [found[each] for each in given]


def numbers_model(project, model):
    project.data(x=np.random.default_rng(0).normal(size=(40, 2)).astype("float32"))
    return project.train(f"""
        engine: numpy
        data: {{train: data.npz, fields: {{x: {{type: number}}}}}}
        model: {{y: {model}}}
        outputs: {{out: y}}
    """).folder


@pytest.mark.parametrize("model", ["{type: pca, units: 1}", '"x + random_normal(2)"'])
def test_requests_do_not_read_each_other(project, model):
    run = numbers_model(project, model)
    first, second = [{"x": [1, 2]}, {"x": [3, 7.5]}], [{"x": [-4, 1]}]
    with served(run) as client:
        assert_same(response := invoke(client, first), nncli.load(run).predict(first))
        assert answers(client, second, first)[1] == response.content


def test_a_nan_fails_only_its_request(project):
    with served(numbers_model(project, '"sqrt(x)"')) as client:
        assert "`x`" in str(answers(client, [{"x": [4, 1]}], [{"x": [1, 2, 3]}])[1])
        good, bad = answers(client, [{"x": [4, 1]}], [{"x": [1, 1]}, {"x": [-1, 1]}])
    assert good == b'{"predictions":[{"out":[2.0,1.0]}]}'
    assert "NaN or an infinity for `out` on row 1 of the request" in str(bad)


def test_a_series_gives_a_result_for_each_window(project):
    rows = [{"shop": x, "day": n, "sales": n % 5 + len(x)} for n in range(12) for x in ("a", "bb")]
    lines = [",".join(map(str, row.values())) for row in rows]
    Path("s.csv").write_text("\n".join(["shop,day,sales", *lines]))
    run = project.train("""
        engine: numpy
        data:
          train: s.csv
          group: shop
          order: day
          fields:
            past: {type: number, column: sales, window: 3}
            next: {type: number, column: sales, offset: 3}
        model: {y: {type: dense, units: 1}}
        outputs: {next: y}
        train: {steps: 1}
    """).folder
    with served(run) as client:
        expected = {"row": np.arange(4, 8)} | nncli.load(run).predict(rows[:8])
        assert_same(invoke(client, rows[:8]), expected)
        assert "need 3" in refusal(invoke(client, rows[:2]))
        assert "/v1/models" not in client.get("/openapi.json").json()["paths"]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def test_pictures_come_as_bytes_and_never_by_name(project, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(4, 9, 12, 3), dtype="uint8")
    for n, each in enumerate(pixels):
        Image.fromarray(each).save(f"{n}.png")
    Image.fromarray(pixels[0]).save("AAAA", "PNG")  # a name that is valid base64
    Path("p.csv").write_text("photo\n" + "".join(f"{n}.png\n" for n in range(4)))
    run = project.train("""
        engine: numpy
        data: {train: p.csv, fields: {photo: {type: image, size: 4}}}
        model: {y: flatten(photo)}
        outputs: {out: y}
    """).folder
    expected = nncli.load(run).predict("p.csv")
    with served(run) as client:
        texts = list(map(png, pixels))
        texts[1] = f"data:image/png;base64,{texts[1][:20]}\n{texts[1][20:]}"
        assert_same(client.post("/invocations", json={"instances": texts}), expected)
        assert_same(client.post("/invocations", json={"instances": pixels.tolist()}), expected)
        good, cut = answers(client, [{"photo": texts[0]}], [{"photo": texts[0][:200]}])
        assert good == invoke(client, [{"photo": texts[0]}]).content and "`photo`" in str(cut)
        for shape in [(1001, 1000), (1, 70_000)]:  # the second is large once it is resized
            assert "1 million" in refusal(
                invoke(client, [{"photo": png(np.zeros(shape, "u1"))}]), 413
            )

        opened, whole = [], str(project.folder / "0.png")
        monkeypatch.setattr(Path, "open", lambda path, *_: opened.append(path))
        names = ["0.png", "AAAA", whole, f"file://{whole}", {"bytes": None, "path": whole}, [whole]]
        for name in [*names, None, 0]:
            assert "`photo`" in refusal(invoke(client, [{"photo": name}]))
        # Even if the server did not know that a field reads this column as pictures:
        predictor = client.model.predictor
        for kind in ("other", "text"):
            predictor.columns[:] = [replace(predictor.columns[0], kind=kind)]
            predictor._by_name["photo"] = predictor.columns[0]
            for name in names[:4] if kind == "text" else names[:5]:
                cause = "no known image format" if name == "AAAA" else "holds no picture"
                assert cause in refusal(invoke(client, [{"photo": name}]))
        assert opened == []


def test_lists_labels_and_tags_are_lists(project):
    rows = [
        {
            "words": ["to", "Rome"][:n],
            "steps": [1.5] * n,
            "tags": ["O", "B"][:n],
            "kinds": ["a", "b"][:n],
        }
        for n in (1, 2, 2, 1)
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = project.train("""
        engine: numpy
        data:
          train: t.jsonl
          fields:
            words: {type: tokens}
            steps: {type: number, length: auto}
            tags: {type: category, aligned_with: words}
            kinds: {type: labels}
        model:
          each: {type: embedding, from: words, units: 2}
          whole: {type: dense, from: steps, units: 2}
        outputs: {tags: each, kinds: whole}
        train: {steps: 1}
    """).folder
    rows[1]["words"] = "to Rome"
    with served(run) as client:
        for every in (False, True):
            expected = nncli.load(run).predict(rows, probabilities=every)
            assert_same(response := invoke(client, rows, probabilities=every), expected)
        assert [len(row["tags"]) for row in response.json()["predictions"]] == [1, 2, 2, 1]
        assert "row 0 of the request: column `steps`" in refusal(
            invoke(client, [rows[0] | {"steps": [1] * 9}])
        )


def test_a_mask_is_a_png_of_its_picture_s_size(project):
    pixels = np.random.default_rng(0).integers(256, size=(2, 6, 10), dtype="uint8")
    for n, each in enumerate(pixels):
        Image.fromarray(each).save(f"{n}.png")
        Image.fromarray((each > 127).astype("uint8")).save(f"m{n}.png")
    Path("p.csv").write_text("photo,mask\n0.png,m0.png\n1.png,m1.png\n")
    run = project.train("""
        engine: numpy
        data: {train: p.csv, fields: {photo: {type: image, size: 4}, mask: {type: mask}}}
        model: {y: "concat(0.5 - photo, photo - 0.5)"}
        outputs: {mask: y}
    """).folder
    with served(run) as client:
        found = invoke(client, [{"photo": png(x)} for x in pixels]).json()["predictions"]
    masks = [np.array(Image.open(io.BytesIO(base64.b64decode(row["mask"])))) for row in found]
    assert np.array_equal(masks, list(nncli.load(run).predict("p.csv")["mask"]))
    assert masks[0].shape == (6, 10) and masks[0].any()


def test_a_character_model_completes_but_does_not_chat(project):
    Path("t.txt").write_text("abc" * 40)
    run = project.train("""
        engine: numpy
        data:
          train: t.txt
          fields:
            text: {type: category, column: char, window: 4}
            next: {type: category, column: char, window: 4, offset: 1}
        model: {y: {type: embedding, units: 3}}
        outputs: {next: y}
        train: {steps: 1}
    """).folder
    with served(run) as client:
        (choice,) = client.post("/v1/completions", json={"prompt": "ab", "seed": 1}).json()[
            "choices"
        ]
        assert choice["text"] == nncli.load(run).generate("ab", seed=1, steps=16)
        assert "never seen" in client.post("/v1/completions", json={"prompt": "z"}).text
        assert client.post("/v1/chat/completions", json={}).status_code == 404
