"""A `Tokenizer` is a pretrained tokenizer, in the form in which a saved model holds it.

This is the only module that imports the `tokenizers` library, whose versions 0.2x and 1 differ.
"""

from __future__ import annotations

import base64
import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any, Literal

from nncli.diagnostics import NncliError, missing_extra

Input = str | tuple[str, str]
"""A text, or a pair of texts."""

_BATCH = 1024  # texts; the library's results are far larger than their ids
_ESCAPE = "\ufdd0"  # Unicode reserves this code point for a program's internal use
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Tokenizer:
    """A `Tokenizer` holds all that encoding and decoding need. Its attributes are stored keys."""

    packed: str = field(repr=False)
    """The content of tokenizer.json, compressed by `pack`."""
    size: int
    """The largest id plus 1."""
    pad_id: int
    end_ids: tuple[int, ...] = ()
    """The ids that end a text. The first is the one to write."""
    limit: int | None = None
    """The most tokens that the model is meant to read."""
    truncation_side: Literal["left", "right"] = "right"
    splits_special: bool = False
    """Whether a special token that a text spells is always read as plain text."""
    named_tokens: tuple[tuple[str, str], ...] = ()
    """The special tokens by the names that a chat template uses, such as `eos_token`."""
    chat_template: str | None = field(default=None, repr=False)

    @staticmethod
    def pack(definition: str) -> str:
        return base64.b64encode(zlib.compress(definition.encode(), 3)).decode()

    @property
    def tokens(self) -> tuple[str, ...]:
        """The token of each id, as the vocabulary spells it."""
        return _tokens(self.packed)

    def encodings(
        self,
        inputs: Sequence[Input],
        *,
        adds_special: bool = True,
        splits_special: bool = False,
        length: int | None = None,
    ) -> Iterator[Any]:
        """Yield each input's `ids` and `type_ids`. Cutting to `length` keeps the special tokens."""
        engine, splits = loaded(self.packed), splits_special or self.splits_special
        for start in range(0, len(inputs), _BATCH):
            batch = list(inputs[start : start + _BATCH])
            if hasattr(engine, "enable_truncation"):  # before version 1, options are state
                with _LOCK:
                    engine.encode_special_tokens = splits
                    engine.no_truncation()
                    if length:
                        engine.enable_truncation(length, direction=self.truncation_side)
                    found = engine.encode_batch(batch, add_special_tokens=adds_special)
            else:
                cut = length and _library().Truncation(length, direction=self.truncation_side)
                found = engine.encode_batch(
                    batch,
                    add_special_tokens=adds_special,
                    encode_special_tokens=splits,
                    truncation=cut,
                )
            yield from found

    def ids(self, text: str, *, splits_special: bool = False) -> list[int]:
        """Return the ids of a text, with nothing added."""
        (found,) = self.encodings([text], adds_special=False, splits_special=splits_special)
        return list(found.ids)

    def word_ids(self, words: Sequence[str]) -> list[list[int]]:
        """Return the ids that each word has within a text. One of no tokens gets the pad id."""
        skipped = len(self.ids("a"))  # many tokenizers read a text's first word in another way
        found = self.encodings([f"a {word}" for word in words], adds_special=False)
        return [list(each.ids[skipped:]) or [self.pad_id] for each in found]

    @cached_property
    def margin_ids(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The special tokens that the tokenizer puts before a text, and those after it."""
        (whole,), own = self.encodings(["a"]), self.ids("a")
        start = whole.ids.index(own[0]) if own else 0
        return tuple(whole.ids[:start]), tuple(whole.ids[start + len(own) :])

    @property
    def start_ids(self) -> tuple[int, ...]:
        return self.margin_ids[0]

    @cached_property
    def special_ids(self) -> dict[str, int]:
        """The id of each special token, by its text."""
        engine = loaded(self.packed)
        added = getattr(engine, "added_tokens", None) or engine.get_added_tokens_decoder()
        return {token.content: index for index, token in added.items() if token.special}

    @cached_property
    def _special(self) -> str:
        """A pattern that matches any special token."""
        return "|".join(map(re.escape, sorted(self.special_ids, key=len, reverse=True))) or "(?!)"

    def escaped(self, text: str) -> str:
        """Mark the special tokens that a text spells, so that `escaped_ids` reads them as text."""
        return re.sub(f"(?s)(?={self._special}).", rf"\g<0>{_ESCAPE}", text)

    def escaped_ids(self, text: str) -> list[int]:
        """Return the ids of a text that has both special tokens and `escaped` parts."""
        if _ESCAPE not in text:
            return self.ids(text)
        ids = []
        # Each part keeps its special token, as some tokenizers put a space before a text's start.
        for part in re.split(f"(?={self._special})", text):
            if _ESCAPE not in part:
                ids += self.ids(part)
                continue
            if token := re.match(self._special, part):
                ids.append(self.special_ids[token[0]])
            plain = part[token.end() if token else 0 :].replace(_ESCAPE, "")
            ids += self.ids(plain, splits_special=True)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of `ids`, without special tokens and ids beyond the vocabulary."""
        known = [int(each) for each in ids if each < self.size]
        return str(loaded(self.packed).decode(known, skip_special_tokens=True))


class TextStream:
    """A `TextStream` decodes ids one at a time. `context` has the ids that come before them."""

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int] = ()) -> None:
        self._decode = tokenizer.decode
        self._written = list(context[-8:])  # a token's leading space depends on those before it
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        """Return the text that this id completes. A character may take several ids."""
        self._pending.append(token)
        if not (text := self.rest()) or text.endswith("\ufffd"):
            return ""
        self._written, self._pending = self._pending, []
        return text

    def rest(self) -> str:
        """Return the text that `add` has held back, with U+FFFD for an unfinished character."""
        return self._decode(self._written + self._pending)[len(self._decode(self._written)) :]


def _library() -> Any:
    try:
        return import_module("tokenizers")
    except ImportError:
        raise missing_extra("a pretrained tokenizer", "hub") from None


@lru_cache(4)
def loaded(packed: str) -> Any:
    """Return the library's tokenizer. It is kept here, so that a pickle of ours stays small."""
    library = _library()
    try:
        engine = library.Tokenizer.from_str(zlib.decompress(base64.b64decode(packed)).decode())
        return engine.compile() if hasattr(engine, "compile") else engine
    except Exception as error:  # version 0.2x raises nothing more specific
        message = f"tokenizers {library.__version__} cannot read tokenizer.json: {error}"
        raise NncliError(message, help="check the file, or upgrade `tokenizers`") from None


@lru_cache(4)
def _tokens(packed: str) -> tuple[str, ...]:
    by_id = {index: token for token, index in loaded(packed).get_vocab().items()}
    return tuple(by_id.get(index, f"<{index}>") for index in range(max(by_id) + 1))
