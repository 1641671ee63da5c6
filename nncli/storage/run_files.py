"""The names of a run folder's files, and how to tell them from a user's files of those names."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from nncli.diagnostics import NncliError
from nncli.storage.checkpoint import CHECKPOINT_FILE
from nncli.storage.model_file import MODEL_FILE, ModelFile

RECIPE_FILE, METRICS_FILE, SUMMARY_FILE = "recipe.yaml", "metrics.jsonl", "summary.json"
REPORT_FILE, BEST_FILE = "report.html", "best.safetensors"

_RECORD = rb'\{(?:"stage": ".*", )?"step": \d+, "epoch": \d+, "seconds": .*"train": \{.*\}\r?\n'
_CUT_RECORD = rb'(?:\{(?:"(?:s(?:t.*)?)?)?)?\0*'  # what a full disk or a power cut leaves
_PATTERNS = {
    RECIPE_FILE: rb"version: \d+\nseed: \d+\ndtype: \w+\nengine: \w+\ndata:\n(?:(?! *#).*\n)*"
    rb"parallel:\n  threads: \d+\n  shards: \d+\n",
    METRICS_FILE: rb"(?:%b)*+%b" % (_RECORD, _CUT_RECORD),
    SUMMARY_FILE: rb'(?s)\{\n  "run": .*\n  "step_ms": .*\n  "kept_step": .*',
    REPORT_FILE: rb"(?s).*: nncli report</title>.*",
    MODEL_FILE: rb'(?s).{8}\{"__metadata__":\{"nncli.*',
}
REPLACED_FILES = tuple(_PATTERNS)
"""The files that a resumed run overwrites, apart from the checkpoint that it has just read."""
RUN_FILES = (*REPLACED_FILES, CHECKPOINT_FILE, BEST_FILE)
_HEAD_BYTES = 4096
_HASH_LINE = b"# Written by nncli: "


def with_hash(recipe: bytes) -> bytes:
    """Append a comment line with the text's hash, so that any later edit can be detected."""
    return recipe + _HASH_LINE + hashlib.sha256(recipe).hexdigest()[:16].encode() + b"\n"


def is_foreign(path: Path) -> bool:
    """Tell whether `path`, which is named like a run's file, holds what training did not write."""
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        is_long = path.name in (REPORT_FILE, MODEL_FILE)
        content = file.read(_HEAD_BYTES if is_long else -1)
    if path.name == RECIPE_FILE and _HASH_LINE in content:
        return content != with_hash(content.rpartition(_HASH_LINE)[0])
    if path.name == RECIPE_FILE and path.with_name(MODEL_FILE).is_file():
        with suppress(NncliError):  # without a hash, the model's copy shows an edit
            return content.decode(errors="replace") != ModelFile.read(path.parent).recipe
    if path.name == METRICS_FILE and content and b"\n" not in content:  # too little to go by
        recipe = path.with_name(RECIPE_FILE)
        return not recipe.exists() or is_foreign(recipe)
    return not re.fullmatch(_PATTERNS[path.name], content)
