"""These tests cover `/invocations` on a table. `Run.predict` gives the expected numbers."""

import json
import random

import pytest

pytest.importorskip("starlette")
pytest.importorskip("httpx")

import nncli
from nncli.serving.cells import RequestCells
from nncli.serving.mlflow_routes import _rendered
from nncli.serving.predicting import Params, Prediction
from tests.serving.servers import assert_same, invoke, refusal, served

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore::nncli.NncliWarning")]

ROW = {"size": 12.5, "age": 3, "day": "2024-03-04", "colour": "red", "grade": "a", "note": "old"}
GOOD = [
    {},
    {"size": "1,200.50", "note": "new fine old"},
    {"size": "1.200", "colour": 7},
    {"size": 1200, "colour": 7.0, "day": "4 March 2024"},
    {"age": None, "colour": " RED "},
    {"age": "NA", "size": True, "day": "2024-03-04T10:00:00"},
    {"size": None, "colour": None},
    {"colour": "green", "note": "unheard of", "size": 1e9},
]
BAD = [
    {"size": "big"},
    {"size": 1e39},
    {"size": 10**400},
    {"size": [1]},
    {"day": 5},
    {"day": "soon"},
    {"grade": "z"},
    {"grade": None},
    {"colour": {"bytes": None, "path": "shop.csv"}},
]


@pytest.fixture(scope="module")
def client(shop):
    with served(shop) as client:
        yield client


def test_rows_get_the_numbers_of_predict(client, shop):
    run = nncli.load(shop)
    for change in GOOD:
        assert_same(invoke(client, [ROW | change]), run.predict([ROW | change]))
    rows = [ROW | {"size": n * 7.5, "age": n % 9 or None} for n in range(300)]
    params = {"probabilities": True, "interval": 0.8}
    assert_same(invoke(client, rows, **params), run.predict(rows, **params))


def test_every_form_of_a_body_gives_the_same(client):
    rows, names = [ROW, ROW | {"size": 70}], client.get("/openapi.json").json()
    names = list(names["components"]["schemas"]["Row"]["properties"])
    lists = [[row[name] for name in names] for row in rows]
    expected = invoke(client, rows).json()
    for body in [
        {
            "dataframe_split": {
                "columns": names[::-1],
                "data": [x[::-1] for x in lists],
                "index": [],
            }
        },
        {"dataframe_split": {"data": lists}, "params": None},
        {"dataframe_records": [{k.upper(): x for k, x in row.items()} | {"y": {}} for row in rows]},
        {"instances": rows},
        {"instances": lists},
        {"inputs": {name: [row[name] for row in rows] for name in ROW}},
    ]:
        assert client.post("/invocations", json=body).json() == expected
    assert list(expected) == ["predictions"] and len(expected["predictions"]) == 2


def test_a_bad_cell_is_named_by_row_and_column(client, shop):
    for change in BAD:
        message = refusal(invoke(client, [ROW, ROW | change]))
        assert "row 1 of the request" in message and f"`{next(iter(change))}`" in message
        assert str(shop.parent) not in message and "run" not in message.split()
    assert 'date_format="iso"' in refusal(invoke(client, [ROW | {"day": 1711238400000}]))
    lacking = {key: x for key, x in ROW.items() if key != "age"}
    assert "row 1 of the request has no column `age`" in refusal(invoke(client, [ROW, lacking]))


def test_what_predict_warns_of_is_in_the_answer(client):
    found = invoke(client, [ROW | {"size": None, "colour": "green"}] * 2).json()["warnings"]
    assert ["`size` is blank" in found[0], "`green` in column `colour`" in found[1]] == [True] * 2


def test_an_answer_is_the_same_to_the_bit_in_any_batch(client, monkeypatch):
    predictor, choose = client.model.predictor, random.Random(0)

    def request(rows, params):
        return Prediction(RequestCells(rows, predictor.columns), params, _rendered)

    def outcomes(requests):
        found = dict(pair for some in predictor.answer(requests) for pair in some)
        return [x if isinstance(x := found[each], bytes) else str(x) for each in requests]

    changes = [*GOOD[:6] * 3, *GOOD[6:], *(x for x in BAD if x.get("size") != [1] and x != BAD[-1])]
    requests = [
        request([ROW | x] * choose.choice([1, 2, 5]), choose.choice([Params(), Params(True, 0.5)]))
        for x in changes
    ]
    alone = {each: outcomes([each])[0] for each in requests}
    for count in (3, 9, len(requests)):
        batch = choose.sample(requests, count)
        assert outcomes(batch) == [alone[each] for each in batch]
    quiet = [x for x, found in alone.items() if isinstance(found, bytes) and b"warn" not in found]
    calls = list(predictor.answer(quiet))  # for each `params`, the usual requests and the others
    assert len(quiet) > 10 and len(calls) == 4
    assert outcomes(quiet) == [alone[each] for each in quiet]


def test_a_bad_body_is_refused(client):
    def post(content, kind="application/json"):
        return client.post("/invocations", content=content, headers={"content-type": kind})

    for body, problem in [
        ([], "must be an object"),
        ({"inputs": [], "instances": []}, "with one of"),
        ({"dataframe_records": []}, "one or more rows"),
        ({"dataframe_records": [ROW, 1]}, "row 1 of the request is not an object"),
        ({"dataframe_records": [ROW], "parms": {}}, "did you mean `params`"),
        ({"dataframe_records": [ROW], "params": {"explain": True}}, "`explain`"),
        ({"dataframe_records": [ROW], "params": {"interval": 0.999}}, "`interval`"),
        ({"dataframe_split": {"columns": ["a", "a"], "data": [[1, 2]]}}, "`a` twice"),
        ({"dataframe_split": {"columns": ["a"], "data": [[1, 2]]}}, "not a list of 1 value"),
        ({"inputs": {"a": [1], "b": []}}, "`b` has 0 rows"),
    ]:
        assert problem in refusal(post(json.dumps(body)))
    for content in (b"", b"{", b"\xff", b"[" * 100_000, b'{"inputs": ["\\ud800"]}'):
        assert "not JSON" in refusal(post(content))
    good = json.dumps({"dataframe_records": [ROW | {"age": float("nan")}]})
    assert post(good).json() == invoke(client, [ROW | {"age": None}]).json()
    refusal(post(good, "text/plain"), 415)
    assert "301 rows" in refusal(invoke(client, [ROW] * 301))
    assert "1 MB" in refusal(post(b" " * 1_000_001), 413)
    assert "1 MB" in refusal(post(iter([b" " * 600_000] * 2)), 413)
    assert client.get("/invocations").headers["allow"] == "POST"
    assert "a vector" in client.post("/v1/embeddings").json()["error"]["message"]
    assert client.get("/version").text == nncli.__version__
