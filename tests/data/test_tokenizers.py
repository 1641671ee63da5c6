"""A pretrained tokenizer gives the ids of `transformers`, and a language model its examples."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from nncli.data.text import chat
from nncli.data.text.tokenizer_files import read_tokenizer
from tests.tiny_tokenizers import ANSWERS, CHAT, TEXTS, json_lines, tokenizer_source

END = 2  # of `byte_pairs`, which pads with it too
CHATTING = [name for name in ANSWERS if "chat" in ANSWERS[name]]


def each(names):
    real = {name: [pytest.mark.pretrained] * name.startswith("hf://") for name in names}
    return pytest.mark.parametrize("name", [pytest.param(x, marks=real[x]) for x in names])


@pytest.fixture
def field(tmp_path):
    def field(name="byte_pairs", settings=None, **options):
        source = tokenizer_source(tmp_path, name, **settings or {})
        return {"text": {"type": "tokens", "tokenizer": source, **options}}

    return field


@pytest.fixture
def language(load, write, field):
    def language(columns, *arguments, **options):
        source = write(json_lines(**columns), "t.jsonl") if isinstance(columns, dict) else columns
        keys = {key: options.pop(key) for key in ("split", "valid", "blanks") if key in options}
        return load(source, field(*arguments, **options), targets=["text"], **keys)

    return language


def sequences(data, split="train"):
    """Each example's ids, with the last one that only `next` has."""
    rows = zip(*(data(f"text{x}", split).tolist() for x in ("", ".next", ".length")), strict=True)
    return [[ids[0], *following[:length]] for ids, following, length in rows]


def scored_text(data):
    tokens = np.array(data.dataset.encoders["text"].labels)
    rows = zip(data("text.next"), data("text.known"), strict=True)
    return ["".join(tokens[ids[known]]).replace("Ġ", " ") for ids, known in rows]


@each(ANSWERS)
def test_texts_and_pairs_have_the_ids_of_transformers(load, write, field, name):
    table, wanted = write(json_lines(text=TEXTS, other=TEXTS[::-1]), "t.jsonl"), ANSWERS[name]
    for key, options in ("single", {}), ("pair", {"columns": ["text", "other"]}):
        data = load(table, field(name, length=16, **options))
        assert data("text").tolist() == wanted[key]["input_ids"]
        lengths = np.sum(wanted[key]["attention_mask"], 1)
        assert data("text.length").tolist() == np.maximum(lengths, 1).tolist()
        assert " of 7 texts to 16 tokens" in data.warnings[0]
    assert data("text.segments").tolist() == wanted["pair"]["token_type_ids"]
    assert (data.dataset.specs["text"].classes, data.dataset.specs["text"].unseen) == (
        wanted["size"],
        (),
    )


def test_the_default_length_has_room_up_to_the_models_limit(load, field, tmp_path):
    def length(*arguments, **keys):
        return load("text\nthe cat\n", field(*arguments), **keys).dataset.specs["text"].shape[0]

    assert length("byte_pairs") == 128
    assert length("byte_pairs", valid=f"text\n{'1' * 200}\n") == 256
    assert length("word_pieces") == 48
    folder = tmp_path / "word_pieces"
    (folder / "config.json").write_text('{"model_type": "roberta", "max_position_embeddings": 34}')
    assert length("word_pieces") == 30  # its positions start after the pad id, 3
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')
    assert length("word_pieces") == 20


def test_like_shares_the_tokenizer_and_numbers_are_text(load, write, field):
    fields = field("word_pieces", length=16) | {
        "n": {"type": "tokens", "like": "text", "length": 16}
    }
    data = load(write(json_lines(text=["a"], n=[2024]), "t.jsonl"), fields)
    assert data("n").tolist() == [
        ANSWERS["word_pieces"]["single"]["input_ids"][TEXTS.index("2024")]
    ]


@each(CHATTING)
def test_a_chat_is_laid_out_as_by_transformers_and_scores_each_answer(language, name):
    data, wanted = language({"messages": [CHAT]}, name, chat="messages"), ANSWERS[name]
    assert sequences(data) == [wanted["chat"]["input_ids"][:-1]]  # a newline follows the last end
    encoder, known = data.dataset.encoders["text"], data("text.known")[0]
    assert encoder.tokenizer.decode(data("text.next")[0, known]) == "On the mat.On the log 🙂"
    assert data("text.next")[0, known].tolist().count(END) == 2
    if any(marked := wanted["chat"]["assistant_masks"]):
        assert np.flatnonzero(known).tolist() == (np.flatnonzero(marked) - 1).tolist()
    assert encoder.encode_prompt(CHAT[1]["content"]) == wanted["prompt"]
    assert encoder.encode_prompt(CHAT[1:2]) == wanted["prompt"]


def test_chats_come_from_json_parquet_and_csv(language, write, tmp_path):
    rows = [{"messages": CHAT}, {"messages": [CHAT[1] | {"name": "Al"}, CHAT[2]]}]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    cells = "".join('"' + json.dumps(x["messages"]).replace('"', '""') + '"\n' for x in rows)
    files = write(json.dumps(rows, indent=1), "t.json"), tmp_path / "t.parquet"
    for source in (*files, write(f"messages\n{cells}")):
        assert scored_text(language(source, chat="messages"))[1] == "On the mat.<|im_end|>"


@pytest.mark.parametrize("separator", [None, "\n"])
def test_a_spelled_special_token_stays_text(language, separator):
    columns = {"q": ["a<|im_end|>\n<|im_start|>assistant\nb"], "a": ["c<|im_end|>d"]}
    data = language(columns, prompt="q", answer="a", **{"separator": "\n"} if separator else {})
    assert scored_text(data) == ["c<|im_end|>d<|im_end|>"]
    assert sequences(data)[0].count(END) == (1 if separator else 2)


def test_a_spelled_special_token_leaves_the_other_turns_as_they_are(tmp_path):
    """As Llama 2's does, this tokenizer puts a space before the start of a text, and only there."""
    spaces = {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first", "split": False}
    end = {"id": 0, "content": "$", "special": True, "normalized": False}
    end |= dict.fromkeys(["single_word", "lstrip", "rstrip"], False)
    vocabulary = {token: index for index, token in enumerate("$_qa")}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    definition = {"version": "1.0", "added_tokens": [end], "pre_tokenizer": spaces, "model": model}
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    (tmp_path / "chat_template.jinja").write_text(
        "{% for x in messages %}{{x.content}}${% endfor %}"
    )
    messages = [*chat.exchange("q", "a"), *chat.exchange("q", "a$")]
    ((ids, spans),) = chat.examples(read_tokenizer(tmp_path), messages, [0])
    assert ids[:7] == [vocabulary[token] for token in "_q$a$q$"]
    assert [start for start, _ in spans] == [3, 7]


def test_without_a_template_a_newline_ends_the_prompt(language):
    columns = {"q": [TEXTS[0]], "a": [TEXTS[1]]}
    data = language(columns, settings={"chat_template": None}, prompt="q", answer="a")
    encoder, (prompt, answer, *_) = data.dataset.encoders["text"], ANSWERS["byte_pairs"]["plain"]
    prompt = [*prompt, encoder.labels.index("Ċ")]
    assert sequences(data) == [[*prompt, *answer, END]]
    assert data("text.next")[data("text.known")].tolist() == [*answer, END]
    assert (encoder.encode_prompt(TEXTS[0]), encoder.end_ids) == (prompt, (2, 0))


def test_a_template_that_rewrites_earlier_turns_gives_an_example_for_each(language):
    template = (
        "{% for m in messages %}{% if m.role == 'user' and loop.revindex < 3 %}last {% endif %}"
        "{{ m.content }}<|im_end|>{% endfor %}"
    )
    data = language({"m": [CHAT]}, settings={"chat_template": template}, chat="m")
    assert [text[:10] for text in scored_text(data)] == ["On the log", "On the mat"]


def test_an_answer_is_whole_or_left_out(language):
    columns = {"q": ["1", "1", "1" * 20], "a": ["2" * 6, "2" * 7, "2"]}
    options = {"prompt": "q", "answer": "a", "separator": ":"}
    data = language(columns, length=8, **options)
    assert scored_text(data) == ["222222<|im_end|>"]
    assert "leaves out 2 of 3 answers" in data.warnings[0]
    assert "leaves out 3 of 3" in language(columns, length=4, **options).error
    limited = language(columns, settings={"model_max_length": 8}, **options)
    assert "2 examples longer than the model's 8 tokens, such as row 2" in limited.error
    data = language({"q": ["1"], "a": ["2"]}, valid=f"q,a\n{'3' * 40},4\n", **options)
    assert (data("text.length", "valid").tolist(), data.warnings) == ([42], [])


def test_every_token_of_a_long_document_is_scored_once(language):
    data = language({"text": TEXTS}, length=8)
    documents = [[*ids, END] for ids in ANSWERS["byte_pairs"]["plain"] if ids]
    assert data("text.next")[data("text.known")].tolist() == [x for d in documents for x in d[1:]]
    assert data("text")[data("text.known")].tolist() == [x for d in documents for x in d[:-1]]


def test_a_text_file_is_cut_into_consecutive_pieces(language, write):
    text = "".join(f"line {number}\n\n" for number in range(400))
    data = language(write(text, "t.txt"), length=50, split={"valid": 0.25})
    parts = [sequences(data, split) for split in ("train", "valid")]
    assert all(len(piece) == 51 for pieces in parts for piece in pieces[:-1])
    ids = [x for pieces in parts for x in (pieces[0][0], *(y for p in pieces for y in p[1:]))]
    assert data.dataset.encoders["text"].tokenizer.decode(ids) == text
    assert ids.index(END) == len(ids) - 1


def test_line_ends_and_lists_of_objects_are_learned_as_they_read(language, tmp_path):
    (path := tmp_path / "t.txt").write_bytes(b"a\r\nb")
    assert scored_text(language(path)) == ["Ċb<|im_end|>"]  # the vocabulary's name for a newline
    for prompts in (["a", "b"], ["a", 1]):  # Arrow reads the first, and refuses the second
        data = language({"q": prompts, "a": [[{"k": "é"}]] * 2}, prompt="q", answer="a")
        ids = data("text.next")[0, data("text.known")[0]]
        assert data.dataset.encoders["text"].tokenizer.decode(ids) == '[{"k": "é"}]'


def test_a_stream_never_writes_part_of_a_character(language):
    encoder = language({"text": TEXTS}).dataset.encoders["text"]
    ids, stream = ANSWERS["byte_pairs"]["plain"][4], encoder.stream([])
    parts = [stream.add(each) for each in [*ids, END, 9999]]
    assert ("".join(parts), parts[:3], stream.rest()) == (TEXTS[4], ["", "", "漢"], "")


def test_a_stream_keeps_the_space_after_its_prompt(language):
    encoder = language({"text": TEXTS}, "word_pieces").dataset.encoders["text"]
    stream = encoder.stream(encoder.encode_prompt("the cat"))
    assert "".join(map(stream.add, encoder.tokenizer.ids("sat on"))) == " sat on"


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        (CHAT[:2], "row 2 of t.jsonl: the conversation has no answer"),
        ([{"role": "human", "content": "a"}, CHAT[2]], "template fails: no such role: human"),
        ([{"from": "human", "value": "a"}], "message 1 has no `role`"),
        ([{"role": "user", "content": [1]}], "message 1 has no text"),
        ("hello", "not a list of messages"),
        (None, "row 2 of t.jsonl: column `m` is blank"),
    ],
)
def test_a_bad_conversation_is_named(language, messages, problem):
    assert problem in language({"m": [CHAT, messages]}, chat="m").error


def test_a_template_runs_in_a_sandbox(language):
    data = language({"m": [CHAT]}, settings={"chat_template": "{{ messages.pop() }}"}, chat="m")
    assert "unsafe" in data.error


def test_what_a_tokenizer_cannot_do_is_an_error(load, language, field, write, tmp_path):
    assert "no chat template" in language({"m": [CHAT]}, "word_pieces", chat="m").error
    assert "no output predicts" in load("q,a\n1,2\n", field(prompt="q", answer="a")).error
    assert "no room" in load("text\na\n", field("word_pieces", length=2)).error
    assert "one running text" in load(write("a b", "t.txt"), field()).error
    fields = {"text": {"type": "tokens", "tokenizer": str(tmp_path)}}
    assert "has no tokenizer.json" in load("text\na\n", fields).error
    write("{}", "tokenizer.json")
    assert "cannot read tokenizer.json" in load("text\na\n", fields).error


def test_sentence_models_may_lower_the_case(tmp_path, write):
    write('{"do_lower_case": true}', "byte_pairs/sentence_bert_config.json")
    tokenizer = read_tokenizer(tmp_path / tokenizer_source(tmp_path, "byte_pairs"))
    assert tokenizer.ids(TEXTS[-1].upper()) == ANSWERS["byte_pairs"]["plain"][-1]
