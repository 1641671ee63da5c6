"""This module gathers the files of the tokenizer, the preprocessor and the sentence modules."""

from __future__ import annotations

from contextlib import suppress

from nncli.data.encoders import Encoder, LanguageEncoder, TokenizerEncoder
from nncli.data.images.preprocessor import read_preprocessor
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.diagnostics import NncliError, Report
from nncli.export.hf.head import Head
from nncli.export.hf.tuned import Files, TunedModel
from nncli.model.pretrained.inputs import may_come_from
from nncli.sources.hub import Repository

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_READERS = {"tokenizer": read_tokenizer, "preprocessor": read_preprocessor}
_POOLING_KEYS = {
    "first": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "last": "pooling_mode_lasttoken",
}
"""The keys of a pooling's config.json, in the old form that every version reads."""


def processor_files(tuned: TunedModel, report: Report) -> Files:
    """Return the files that prepare the node's input as its field does, and those of generation."""
    if tuned.family.vocabulary is None:
        return _copied(_field(tuned, "preprocessor")[0], ["preprocessor_config.json"], report)
    source, encoder = _field(tuned, "tokenizer")
    files = _copied(source, [*_TOKENIZER_FILES, "chat_template.jinja"], report)
    if isinstance(encoder, TokenizerEncoder) and (template := encoder.tokenizer.chat_template):
        files["chat_template.jinja"] = template.encode()
    if tuned.family.logits:
        files |= _copied(tuned.base, ["generation_config.json"], report)
    if isinstance(encoder, LanguageEncoder):  # training may have taught another end than the base's
        settings = tuned.base.json("generation_config.json") or {}
        files["generation_config.json"] = settings | {"eos_token_id": list(encoder.end_ids)}
    return files


def sentence_files(tuned: TunedModel, head: Head | None, report: Report) -> Files:
    """Return the modules that compute `.pooled`, and then an affine head as a `Dense` module."""
    (pooling, normalize), pooled = tuned.pooling, tuned.node.members["pooled"].value
    assert pooled
    (width,), kinds = pooled.shape[-1:], ["Transformer", "Pooling", *["Normalize"] * normalize]
    modes = {key: mode == pooling for mode, key in _POOLING_KEYS.items()}
    names = ["sentence_bert_config.json", "config_sentence_transformers.json"]
    files = _copied(tuned.base, names, report)
    if names[1] in files:  # training added no prompt
        files[names[1]] = tuned.base.json(names[1]) | {"default_prompt_name": None}
    files["1_Pooling/config.json"] = {"word_embedding_dimension": width, **modes}
    if head and head.affine:
        weight, bias = head.affine
        folder, kinds = f"{len(kinds)}_Dense", [*kinds, "Dense"]
        files[f"{folder}/model.safetensors"] = {"linear.weight": weight, "linear.bias": bias}
        files[f"{folder}/config.json"] = {
            "in_features": width,
            "out_features": len(bias),
            "bias": True,
            "activation_function": "torch.nn.modules.linear.Identity",
        }
    files["modules.json"] = [
        {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else ""}
        | {"type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    return files


def _field(tuned: TunedModel, option: str) -> tuple[Repository, Encoder | None]:
    """Return the source that the input field's `option` names, or the base, and its encoder."""
    saved, fields = tuned.saved, tuned.saved.data.fields
    assert tuned.node.ends
    for name, field in saved.model.fields.items():
        source = getattr(fields[fields[name].like or name], option, None)
        if source and may_come_from(tuned.node.ends.input, field):
            # The base is pinned, and is at hand even if the folder that the field names has moved.
            read, encoder = _READERS[option], saved.encoders[name]
            with suppress(NncliError):
                if read(tuned.base.source) == getattr(encoder, option):
                    return tuned.base, encoder
            return Repository(source), encoder
    return tuned.base, None


def _copied(source: Repository, names: list[str], report: Report) -> Files:
    """Read those of the files that `source` has. Only the first is sure to be cached offline."""
    files = {}
    for name in names:
        try:
            if path := source.find(name):
                files[name] = path.read_bytes()
        except NncliError as error:
            if name == names[0]:
                raise
            report.warn(f"the folder has no {name}: {error.diagnostics[0].message}")
    return files
