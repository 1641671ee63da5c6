"""These tests use OpenAI's own client, on models whose results are built in."""

import json
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")
pytest.importorskip("openai")

import openai

import nncli
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.inference.generation.generator import GenerationOptions
from tests.helpers import Project
from tests.serving.servers import assert_fits_schema, assert_same, invoke, served, started
from tests.tiny_tokenizers import json_lines, tokenizer_source

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

ANSWER = "Zé[Q!"
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def chatter(tmp_path_factory):
    """Each token of the answer leads to the next, and any other to the first. `~` repeats."""
    project = Project(tmp_path_factory.mktemp("chat"))
    source = tokenizer_source(project.folder, "byte_pairs", model_max_length=10**6)
    tokenizer = read_tokenizer(Path(source))
    ids, (loop,) = [*tokenizer.ids(ANSWER), tokenizer.special_ids["<|im_end|>"]], tokenizer.ids("~")
    table = np.zeros((tokenizer.size, tokenizer.size), np.float32)
    table[:, ids[0]], table[ids[:-1], ids[1:]], table[loop, loop] = 50, 100, 100
    (dice,), sides = tokenizer.ids("^"), [tokenizer.ids(x)[0] for x in "^#%"]
    table[np.ix_([dice, *sides], sides)] = 100
    project.weights({"logits.weight": table})
    chats = [[*HELLO, {"role": "assistant", "content": x}] for x in "ab"]
    (project.folder / "t.jsonl").write_text(json_lines(messages=chats))
    recipe = """
        engine: numpy
        data:
          train: t.jsonl
          fields: {text: {type: tokens, tokenizer: byte_pairs, chat: messages}}
        model: {logits: {type: embedding, units: $text.classes}}
        outputs: {text: logits}
        load: start.safetensors
        train: {steps: 1}
    """
    return project.train(recipe, out="chatter").folder


@pytest.fixture(scope="module")
def client(chatter):
    with started(chatter, "--max-tokens", 10**6) as (_, url):
        yield openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=20)


def test_a_chat_is_answered_whole_or_in_pieces(client, chatter):
    (model,) = client.models.list()
    assert model.id == client.models.retrieve("chatter").id == "chatter"
    found = client.chat.completions.create(model=model.id, messages=HELLO, n=1, presence_penalty=0)
    (choice,), usage = found.choices, found.usage
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")
    counts = nncli.load(chatter).stream(HELLO).prompt_tokens, len(ANSWER.encode()) + 1
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (
        *counts,
        sum(counts),
    )

    parts = {"role": "user", "content": [{"type": "text", "text": "and?"}]}
    options = {"model": "any", "messages": [*HELLO, choice.message, parts]}
    with client.chat.completions.stream(
        **options, stream_options={"include_usage": True}
    ) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta" and event.delta]
        whole = stream.get_final_completion()
    assert pieces == list(ANSWER) and whole.usage.completion_tokens == counts[1]
    assert (whole.choices[0].message.role, whole.choices[0].finish_reason) == ("assistant", "stop")


def test_a_completion_obeys_its_options(client, chatter):
    def texts(prompt, **options):
        found = client.completions.create(model="m", prompt=prompt, **options)
        return [(choice.text, choice.finish_reason) for choice in found.choices]

    assert texts(["so", "~"], stop="[Q") == [("Zé", "stop"), ("~" * 16, "length")]
    assert texts("so", max_tokens=1) == [("Z", "length")]
    drawn = nncli.load(chatter).generate("^", raw=True, seed=3, steps=40)
    assert texts("^", seed=3, max_tokens=40) == [(drawn, "length")]
    assert texts("^", max_tokens=40) != texts("^", max_tokens=40)
    chunks = list(client.completions.create(model="m", prompt="so", stream=True))
    assert "".join(x.choices[0].text for x in chunks) == ANSWER
    assert [x.choices[0].finish_reason for x in chunks] == [None] * len(ANSWER) + ["stop"]


def test_options_that_change_nothing_are_accepted(client):
    unused = {"parallel_tool_calls": False, "top_logprobs": 0, "metadata": {"a": "b"}, "stop": []}
    unused |= {"max_tokens": 20.0, "extra_body": {"top_k": -1, "repetition_penalty": 1}}
    messages = [*HELLO, {"role": "assistant", "content": "a"}]  # it gets a further turn
    found = client.chat.completions.create(model="m", messages=messages, **unused)
    assert found.choices[0].message.content == ANSWER
    langchain = {"temperature": 0.7, "frequency_penalty": 0, "logit_bias": {}, "logprobs": None}
    found = client.completions.create(model="m", prompt=["~"], max_tokens=3, top_p=0, **langchain)
    assert found.choices[0].text == "~~~"


@pytest.mark.slow
def test_schemathesis_finds_no_fault(chatter):
    assert_fits_schema(chatter)


@pytest.mark.parametrize(
    "option",
    [
        {"n": 2},
        {"frequency_penalty": 0.5},
        {"logprobs": True},
        {"stop": [""]},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "json_object"}},
        {"reasoning_effort": "low"},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(client, option):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**{"model": "m", "messages": HELLO} | option)
    assert caught.value.param.split(".")[0] in option
    assert caught.value.type == "invalid_request_error"


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_the_model(client, stream):
    """The first text would take minutes."""
    body = json.dumps({"prompt": "~", "max_tokens": 900_000, "stream": stream}).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as leaving:
        leaving.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
        assert not stream or leaving.recv(12) == b"HTTP/1.1 200"
        assert client.models.list().data  # the event loop is free meanwhile
    assert client.completions.create(model="m", prompt="so").choices[0].text == ANSWER


def test_prompts_are_bounded_and_can_be_predicted(chatter):
    with served(chatter, tokens=40) as own:

        def complete(**body):
            return own.post("/v1/completions", json=body)

        assert complete(prompt="~" * 35, max_tokens=40).json()["usage"]["total_tokens"] == 40
        for body in ({"prompt": "~" * 40, "stream": True}, {"prompt": "a", "max_tokens": 41}):
            assert "limit is 40" in complete(**body).json()["error"]["message"]
        assert [complete(prompt=x).status_code for x in ("a" * 2000, ["a"] * 65)] == [400, 400]
    with served(chatter) as own:
        rows = [{"messages": HELLO}, {"messages": [*HELLO, {"role": "assistant", "content": "a"}]}]
        assert_same(invoke(own, rows), nncli.load(chatter).predict(rows))
        sent, gone = [], threading.Event()
        options = GenerationOptions(200, raw=True)
        own.model.writer.write(["~"], options, lambda x: (sent.append(x), gone.set()), gone)
        assert sent[-1].ended.new_tokens == 1


def test_embeddings_come_in_both_formats(project):
    texts = ["hello there", "a", "the longest of them all"]
    Path("t.jsonl").write_text(json_lines(text=texts))
    tokenizer = read_tokenizer(Path(tokenizer_source(project.folder, "byte_pairs")))
    project.weights({"e.weight": np.arange(tokenizer.size * 3, dtype="f4").reshape(-1, 3)})
    run = project.train("""
        engine: numpy
        data: {train: t.jsonl, fields: {text: {type: tokens, tokenizer: byte_pairs}}}
        model: {e: {type: embedding, units: 3}}
        outputs: {vector: "e[0]"}
        load: start.safetensors
    """).folder
    ids = [x.ids for x in tokenizer.encodings(texts)]
    with started(run) as (_, url):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        for options in ({}, {"encoding_format": "float", "dimensions": 3}):
            found = client.embeddings.create(model="m", input=texts, **options)
            assert [x.embedding for x in found.data] == [
                [3 * x[0] + n for n in range(3)] for x in ids
            ]
            assert found.usage.prompt_tokens == sum(map(len, ids))
        for options in ({"input": [[1, 2]]}, {"input": ""}, {"input": "a", "dimensions": 2}):
            with pytest.raises(openai.BadRequestError):
                client.embeddings.create(model="m", **options)
        with pytest.raises(openai.NotFoundError, match="continues a text"):
            client.completions.create(model="m", prompt="a")
