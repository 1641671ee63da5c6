"""These helpers give the tiny tokenizers of `ask_preprocessing.py`, and its stored answers."""

import json
from pathlib import Path

ORACLES = Path(__file__).parent / "oracles"
STORED = json.loads((ORACLES / "preprocessing.json").read_text())
TEXTS, CHAT, ANSWERS = STORED["texts"], STORED["chat"], STORED["tokenizers"]


def tokenizer_source(folder, name, **settings):
    """Write a tiny tokenizer, with other `settings`, and return its path. A Hub name stays."""
    if name.startswith("hf://"):
        return name
    (folder := folder / name).mkdir(exist_ok=True)
    for file, content in ANSWERS[name]["files"].items():
        own = content | settings if file == "tokenizer_config.json" else content
        (folder / file).write_text(json.dumps(own))
    return str(folder)


def json_lines(**columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
