"""This module checks each `pretrained` node against its files, before any weight is read.

The files must hold its tensors, and its input must be prepared as the model's own was.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from nncli.data.encoders import Encoder, ImageEncoder, TokenizerEncoder
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.diagnostics import NncliError, Report
from nncli.ir.graph import Value
from nncli.model.dataflow import view_base
from nncli.model.model import Model
from nncli.model.modules import ModuleNode
from nncli.model.pretrained.inputs import may_come_from
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import ModelSource
from nncli.sources.hub import Repository


def check_pretrained(
    model: Model,
    loaded: Collection[str],
    data: DataOptions,
    encoders: Mapping[str, Encoder],
    report: Report,
) -> None:
    """Report each node's first tensor that neither its files nor `load` give, and a wrong input."""
    for node in model.root.walk():
        records = (
            {x.path: x.pretrained for x in node.tensors()} if node.type == "pretrained" else {}
        )
        if not (node.ends and any(records.values())):
            continue
        with report.catching(node.span):
            for path, record in records.items():
                if record and path not in loaded:
                    record.locate()
        repository = next(x for x in records.values() if x).files.repository
        for name, field in model.fields.items():
            with report.catching(data.key_span("fields", name)):
                own = getattr(data.fields[name], "tokenizer", None)
                _check_input(node.ends.input, field, encoders[name], own, repository)


def _check_input(
    x: Value,
    field: ModuleNode,
    encoder: Encoder,
    tokenizer: ModelSource | None,
    repository: Repository,
) -> None:
    """Refuse a field that gives the model's input `x` other pixels or ids than it was made for."""
    name, source = field.path, repository.source
    assert field.value
    if isinstance(encoder, ImageEncoder):
        is_raw = view_base(x) is field.value and not encoder.preprocessor
        if is_raw and repository.find("preprocessor_config.json"):
            raise NncliError(
                f"`{name}` is not scaled as the pictures of `{source}` were",
                help=f"give it `preprocessor: {source}`, or scale it yourself in `from`",
            )
    elif len(x.shape) == 1 and field.value.shape and field.value.type.classes:
        is_read = may_come_from(x, field)
        if is_read and not _has_vocabulary(encoder, tokenizer, repository):
            raise NncliError(
                f"`{name}` has another vocabulary than `{source}`, so its ids mean other tokens",
                help=f"write `{name}: {{type: tokens, tokenizer: {source}}}`; "
                "read ids that were made elsewhere as a `number`",
            )


def _has_vocabulary(
    encoder: Encoder, tokenizer: ModelSource | None, repository: Repository
) -> bool:
    """Tell whether a field's tokens are the model's. Either side may have more at the end."""
    if not isinstance(encoder, TokenizerEncoder):
        return False
    file = repository.find("tokenizer.json")
    if file is None or (tokenizer and Repository(tokenizer).find("tokenizer.json") == file):
        return True
    pairs = zip(encoder.labels, read_tokenizer(repository.source).tokens, strict=False)
    return all(own == theirs for own, theirs in pairs)
