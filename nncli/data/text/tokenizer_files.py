"""This module reads a model's `Tokenizer` from its files, as `transformers.AutoTokenizer` does."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nncli.data.text.tokenizer import Tokenizer, loaded
from nncli.diagnostics import NncliError
from nncli.sources.hub import Repository

Settings = dict[str, Any]

_NAMED = tuple(f"{x}_token" for x in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_POSITIONS_FOLLOW_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")
_NO_LIMIT = 10**9  # files say 1e30 for a limit that is not known


def read_tokenizer(source: str | Path) -> Tokenizer:
    """Read the tokenizer of a folder, or of a model on the Hub."""
    repository = Repository(source)
    if (definition := repository.json("tokenizer.json")) is None:
        raise NncliError(
            f"`{source}` has no tokenizer.json",
            help="`AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)` writes one",
        )
    try:
        return _read(repository, definition)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"the tokenizer's files of `{source}` are malformed: {error!r}"
        raise NncliError(message, help="download or save them again") from None


def _read(repository: Repository, definition: Settings) -> Tokenizer:
    settings, model, generation, sentence = (
        repository.json(f"{name}.json") or {}
        for name in ("tokenizer_config", "config", "generation_config", "sentence_bert_config")
    )
    if "added_tokens_decoder" not in settings:  # the older layout
        settings |= repository.json("special_tokens_map.json") or {}
    padding = definition.get("padding") or {}
    _apply(settings, sentence, definition)
    packed = Tokenizer.pack(json.dumps(definition, ensure_ascii=False, separators=(",", ":")))
    vocabulary: dict[str, int] = loaded(packed).get_vocab()
    size = max(vocabulary.values()) + 1
    named = {
        name: token["content"] if isinstance(token, dict) else token
        for name in _NAMED
        if (token := settings.get(name))
    }

    def ids(*candidates: Any) -> Iterator[int]:
        """Yield the ids that the vocabulary has, of tokens, ids and lists of ids."""
        for each in candidates:
            if isinstance(each, list):
                yield from ids(*each)
            elif isinstance(index := vocabulary.get(each, each), int) and 0 <= index < size:
                yield index

    ends = [*ids(named.get("eos_token"), generation.get("eos_token_id"), model.get("eos_token_id"))]
    ends = ends or [*ids(named.get("sep_token"), "[SEP]", "</s>", "<|endoftext|>")][:1]
    pads = named.get("pad_token"), padding.get("pad_id"), "[PAD]", "<pad>"
    pad_id = next(ids(*pads, model.get("pad_token_id"), ends, 0))
    positions = model.get("max_position_embeddings") or model.get("n_positions")
    if positions and model.get("model_type") in _POSITIONS_FOLLOW_PADDING:
        positions -= pad_id + 1
    limits = sentence.get("max_seq_length"), settings.get("model_max_length"), positions
    return Tokenizer(
        packed,
        size,
        pad_id,
        end_ids=tuple(dict.fromkeys(ends)),
        limit=min((int(x) for x in limits if x and x < _NO_LIMIT), default=None),
        truncation_side="left" if settings.get("truncation_side") == "left" else "right",
        splits_special=bool(settings.get("split_special_tokens")),
        named_tokens=tuple(named.items()),
        chat_template=_chat_template(repository, settings),
    )


def _apply(settings: Settings, sentence: Settings, definition: Settings) -> None:
    """Write the settings that change ids into the content of tokenizer.json."""
    definition |= {"padding": None, "truncation": None}  # the field does both
    normalizer, splitter = definition.get("normalizer"), definition.get("pre_tokenizer")
    if normalizer and normalizer["type"] == "BertNormalizer":
        normalizer |= {own: settings[key] for key, own in _BERT_SETTINGS.items() if key in settings}
    steps = (splitter or {}).get("pretokenizers", ())
    is_gpt2 = str(settings.get("tokenizer_class")).startswith("GPT2Tokenizer")
    if is_gpt2 and [step["type"] for step in steps] == ["Digits", "ByteLevel"]:
        splitter = definition["pre_tokenizer"] = steps[1]  # as transformers 5 reads SmolLM2's
    if splitter and splitter["type"] == "ByteLevel" and "add_prefix_space" in settings:
        splitter["add_prefix_space"] = bool(settings["add_prefix_space"])
    if sentence.get("do_lower_case"):
        steps = [{"type": "Lowercase"}, *filter(None, [normalizer])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    added = {token["id"]: token for token in definition.get("added_tokens", ())}
    for index, token in settings.get("added_tokens_decoder", {}).items():
        added[int(index)] = added.get(int(index), {}) | token | {"id": int(index)}
    definition["added_tokens"] = [added[index] for index in sorted(added)]


def _chat_template(repository: Repository, settings: Settings) -> str | None:
    if path := repository.find("chat_template.jinja"):
        return path.read_text("utf-8")
    template: str | list[dict[str, str]] | None = settings.get("chat_template")
    if isinstance(template, list):
        return next((each["template"] for each in template if each["name"] == "default"), None)
    return template
