"""These tests cover `generate` and `predict` on a language model whose answer is built in."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import nncli as library
from nncli.data.text.tokenizer_files import read_tokenizer
from tests.tiny_tokenizers import json_lines, tokenizer_source

ANSWER = "Zé\x1b[Q!"
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture
def run(project):
    """Each token of the answer leads to the next, and any other to the first.

    The greatest logit is always one beyond the tokenizer's.
    """
    source = tokenizer_source(project.folder, "byte_pairs", model_max_length=200)
    tokenizer = read_tokenizer(Path(source))
    ids = [*tokenizer.ids(ANSWER), tokenizer.special_ids["<|im_end|>"]]
    table = np.zeros((tokenizer.size, tokenizer.size + 1), np.float32)
    table[:, -1], table[:, ids[0]], table[ids[:-1], ids[1:]] = 150, 50, 100
    project.weights({"logits.weight": table})
    chats = [[*HELLO, {"role": "assistant", "content": x}] for x in "ab"]
    Path("t.jsonl").write_text(json_lines(messages=chats, id=[7, 8]))
    return project.train("""
        engine: numpy
        data:
          train: t.jsonl
          fields:
            text: {type: tokens, tokenizer: byte_pairs, chat: messages}
        model:
          logits: {type: embedding, units: $text.classes + 1}
        outputs: {text: logits}
        load: start.safetensors
        train: {steps: 1}
    """).folder


def test_only_the_answer_is_printed_and_it_ends(nncli, run):
    result = nncli("generate", run, "--prompt", "hello", "--system", "Be brief.", "--top-p", 0.9)
    assert (result.stdout_bytes.decode(), result.stderr) == (ANSWER, "")
    Path("chat.json").write_text(json.dumps(HELLO))
    stopped = nncli("generate", run, "--messages", "chat.json", "--stop", "?", "--stop", "\x1b[Q")
    assert stopped.stdout == "Zé"
    assert nncli("generate", run, "--prompt", "so", "--raw", "--steps", 1).stdout == "soZ"


def test_a_terminal_gets_no_escape_codes(run, monkeypatch, capsys):
    from nncli.cli.generate_command import generate

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    generate(run, "hello")
    assert capsys.readouterr().out == "Zé\\x1b[Q!\n"


def test_a_stream_has_counts_and_a_reason(run):
    model = library.load(run)
    plain, with_system = model.stream("hello"), model.stream(HELLO, system="Be brief.")
    assert plain.finish_reason is None and with_system.prompt_tokens > plain.prompt_tokens
    pairs = list(zip(plain, with_system, strict=True))  # they take turns at one cache
    assert pairs == [(each, each) for each in ANSWER]
    assert (plain.finish_reason, plain.new_tokens) == ("end", len(ANSWER.encode()) + 1)
    with pytest.warns(match="cut off after 1 token, as the model reads 200 at most"):
        assert model.generate("j" * 200, raw=True) == "Z"


def test_each_row_gets_an_answer(nncli, run):
    found = library.load(run).predict("t.jsonl", keep="id")
    assert {name: x.tolist() for name, x in found.items()} == {
        "id": [7, 8],
        "text": [ANSWER] * 2,
        "text_finish_reason": ["end"] * 2,
    }
    assert library.load(run).predict([{"messages": HELLO}])["text"] == [ANSWER]
    assert nncli("predict", run, "--split", "train").stdout.startswith("row,text,text_finish")
    rows = nncli("generate", run, "--data", "t.jsonl", "--stop", "\x1b").stdout
    assert rows == "text,text_finish_reason\nZé,stop\nZé,stop\n"


def test_bad_input_is_named(nncli, run):
    Path("bad.json").write_text("[1]")
    Path("done.json").write_text(json.dumps([{"role": "assistant", "content": "x"}]))
    Path("long.jsonl").write_text(json_lines(messages=[HELLO, [HELLO[0] | {"content": "j" * 200}]]))
    Path("lines.txt").write_text("hello\n")
    for options, problem in [
        ([], "the prompt is empty"),
        (["--prompt", "\udcff"], "not valid Unicode"),
        (["--prompt", "a", "--stop", ""], "a stop text is empty"),
        (["--prompt", "a", "--top-p", 0], "top-p cannot be 0"),
        (["--prompt", "a", "--raw", "--system", "b"], "reads plain text"),
        (["--messages", "bad.json"], "bad.json: it is not a list of messages"),
        (["--messages", "done.json"], "nothing to answer"),
        (["--data", "long.jsonl"], "2 of long.jsonl: the prompt has"),
        (["--data", "lines.txt"], "lines.txt"),
    ]:
        result = nncli("generate", run, *options, status=1)
        assert problem in result.stderr and not result.stdout
