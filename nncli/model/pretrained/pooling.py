"""This module pools hidden states into one vector, and reads how a sentence model does so."""

from __future__ import annotations

import math
from typing import Any, Literal

from nncli.diagnostics import NncliError
from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.sources.hub import Repository
from nncli.wording import quoted

PoolingMode = Literal["first", "last", "mean", "max"]

_MODES = {
    **dict.fromkeys(("cls", "cls_token"), "first"),
    **dict.fromkeys(("mean", "mean_tokens"), "mean"),
    **dict.fromkeys(("max", "max_tokens"), "max"),
    "lasttoken": "last",
}
"""The pooling modes by their names in sentence-transformers, new and old."""
_ADVICE = "set `pooling` on the node, to use the transformer without its sentence modules"


def pooled(states: Value, mode: PoolingMode, length: Value | None) -> Value:
    """Pool the first `length` positions of `[T, C]`, or all those of `[H, W, C]`."""
    if len(states.shape) > 2:
        states = ops.reshape(states, [-1, states.shape[-1]])
    if mode == "first":
        return ops.subscript(states, [0])
    if mode == "last":
        return ops.subscript(states, [ops.maximum(length - 1, 0) if length else -1])
    if length is None:
        return ops.mean(states, 0) if mode == "mean" else ops.reduce_max(states, 0)
    is_real = ops.expand_dims(ops.arange(states.shape[0]) < length, -1)
    if mode == "mean":
        return ops.reduce_sum(ops.mask(is_real, states), 0) / ops.maximum(length, 1)
    return ops.mask(length > 0, ops.reduce_max(ops.where(is_real, states, -math.inf), 0))


def normalised(x: Value) -> Value:
    """Scale a vector to length 1, as `torch.nn.functional.normalize` does."""
    return x / ops.sqrt(ops.maximum(ops.reduce_sum(composites.square(x)), 1e-24))


def sentence_settings(repository: Repository) -> dict[str, Any]:
    """Return the `pooling` and `normalize` of a sentence model, or nothing for another model."""
    if (modules := repository.json("modules.json")) is None:
        return {}
    try:
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
            raise NncliError(
                f"`{repository.source}` is a sentence model of the modules {quoted(kinds)}, "
                "but only `Transformer`, `Pooling` and `Normalize` are supported",
                help=_ADVICE,
            )
        config = repository.json(f"{modules[1]['path']}/config.json")
        start = "pooling_mode_"
        old = [key.removeprefix(start) for key, on in config.items() if on and start in key]
        given = config.get("pooling_mode") or old or "mean"
        modes = [given] if isinstance(given, str) else [str(each) for each in given]
    except (AttributeError, KeyError, TypeError):
        message = f"modules.json of `{repository.source}`, or its pooling's config.json, is damaged"
        raise NncliError(message, help=_ADVICE) from None
    if len(modes) > 1 or modes[0] not in _MODES:
        message = f"`{repository.source}` pools by {quoted(modes)}, which is not supported"
        raise NncliError(message, help=_ADVICE)
    return {"pooling": _MODES[modes[0]], "normalize": "Normalize" in kinds}
