"""This module opens a pretrained language model as if it were a run, with nothing trained."""

import json
from pathlib import Path

from nncli.data.encoders import LanguageEncoder
from nncli.data.fields import field_spec
from nncli.data.text import chat
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.diagnostics import NncliError, Report
from nncli.inference.opening import check_fields
from nncli.inference.saved_model import SavedModel
from nncli.model.model import ModelSpec
from nncli.model.pretrained.family import own_families, read_family
from nncli.model.pretrained.pinning import pinned_recipe
from nncli.recipe.overrides import Overrides
from nncli.recipe.recipe import recipe_from_text
from nncli.runtime.weights import Weights
from nncli.sources.hub import CONFIG_FILE
from nncli.storage.run_folder import RECIPE_FILE

_LENGTH = 1024  # generating goes beyond it, by building the model again


def pretrained_source(path: Path) -> str | Path | None:
    """Return the model on the Hub or the model's folder that `path` names, or None for a run."""
    if path.parts[:1] == ("hf:",):  # a path has no double slash
        return "hf://" + "/".join(path.parts[1:])
    is_model = (path / CONFIG_FILE).is_file() and not (path / RECIPE_FILE).exists()
    return path if is_model else None


def open_untrained(source: str | Path, report: Report, overrides: Overrides) -> SavedModel:
    """Open a model whose field `text` reads the column `prompt`. With a template, it answers."""
    tokenizer, written = read_tokenizer(source), str(source).replace("$", "$$")
    length, ends = min(tokenizer.limit or _LENGTH, _LENGTH), tokenizer.end_ids
    if tokenizer.chat_template is None:
        columns = {"column": "prompt"}
        encoder = LanguageEncoder(("prompt",), length, tokenizer, "document", ends)
    else:
        columns = {"prompt": "prompt", "answer": "answer"}
        ends = tuple(dict.fromkeys([chat.turn_end(tokenizer), *ends]))
        encoder = LanguageEncoder(("prompt", "answer"), length, tokenizer, "answer", ends)
    field = {"type": "tokens", "tokenizer": written, **columns}
    sections = {
        "data": {"train": "train.jsonl", "fields": {"text": field}},
        "model": {"lm": {"type": "pretrained", "source": written}},
        "outputs": {"text": "lm.logits"},
    }
    text = json.dumps(sections, ensure_ascii=False, indent=1)
    recipe = recipe_from_text(text, str(source), Path(), report, overrides)
    check_fields(recipe, recipe_from_text(text, str(source), Path(), Report()), report)
    recipe = pinned_recipe(recipe, report, with_files=True, resumes=False)
    report.raise_errors()
    families = own_families(recipe.section("families")).values()
    if not (ends and all(read_family(family).logits for family in families)):
        message = f"`{source}` is not a language model with an end token, and not a trained run"
        raise NncliError(message, help="use it in a recipe, as a `pretrained` node")
    assert recipe.data
    encoder = encoder.with_options(recipe.data.fields["text"])
    model_spec = ModelSpec(recipe, {"text": field_spec("text", encoder, recipe.data, ["text"])})
    model = model_spec.build(report)
    report.raise_errors()
    if new := [path for path, tensor in model.tensors.items() if not tensor.pretrained]:
        raise NncliError(f"`{source}` has no tensor `{new[0]}`", help="train a recipe that adds it")
    mapped = {path: x.pretrained.in_place() for path, x in model.tensors.items() if x.pretrained}
    weights = Weights.of(model.tensors, recipe.dtype, mapped)
    return SavedModel(model_spec, model, weights, {"text": encoder}, recipe.data)
