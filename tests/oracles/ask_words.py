"""This script stores how `transformers` tokenizes lists of words, with the tiny tokenizers."""

import tempfile
from pathlib import Path

import transformers

from tests.oracles.stored import Case, write_cases
from tests.tiny_tokenizers import tokenizer_source

WORDS = [["Where", "is", "my", "card?"], ["Café", "s'il", "2024", "New York", "🙂", "."], ["the"]]

if __name__ == "__main__":
    cases = {}
    for name in ("word_pieces", "byte_pairs"):
        with tempfile.TemporaryDirectory() as folder:
            source = tokenizer_source(Path(folder), name)
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, add_prefix_space=True)
        if name == "byte_pairs":  # the generic class ignores the argument
            from tokenizers.pre_tokenizers import ByteLevel

            tokenizer.backend_tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=True)
        found = tokenizer(WORDS, is_split_into_words=True)
        word_ids = [found.word_ids(row) for row in range(len(WORDS))]
        cases[name] = Case({}, {"words": WORDS, "ids": found["input_ids"], "word_ids": word_ids})
    write_cases("words", cases)
