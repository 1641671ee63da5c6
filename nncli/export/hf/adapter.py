"""This module writes the adapters of a `TunedModel` in the format of PEFT."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nncli.diagnostics import NncliError
from nncli.export.hf.tuned import Files, TunedModel
from nncli.model.lora import LORA_A, LORA_B
from nncli.wording import some

_ADVICE = "leave out `--adapter`, to write the whole model"


def adapter_files(tuned: TunedModel) -> Files:
    """Return PEFT's two files, with the names of the class that is to load the base."""
    adapters, lora = tuned.adapters, tuned.saved.model.lora
    if not (adapters and lora):
        raise NncliError(f"`{tuned.node.path}` has no adapters", help=_ADVICE)
    if changed := _changed(tuned):
        message = f"an adapter cannot hold {some(changed)}, which the base has with other values"
        raise NncliError(message, help=_ADVICE)
    tensors, modules = {}, []
    for name, (_, a, b) in adapters.items():
        parts = tuned.family.module_names(name)
        for part, rows in zip(parts, np.split(b, len(parts)), strict=True):
            modules.append(module := tuned.prefixed(part) if tuned.is_language_model else part)
            tensors[f"base_model.model.{module}.{LORA_A}"] = a
            tensors[f"base_model.model.{module}.{LORA_B}"] = rows
    weights = (x.pretrained for k, x in tuned.tensors.items() if k.rpartition(".")[0] in adapters)
    name, revision = str(source := tuned.base.source), ""
    if isinstance(source, str):
        name, _, revision = source.removeprefix("hf://").partition("@")
    task = "FEATURE_EXTRACTION" if tuned.family.vocabulary else None
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if tuned.is_language_model else task,
        "base_model_name_or_path": name,
        "revision": revision or None,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": lora.dropout,
        "fan_in_fan_out": any(x and x.transposed for x in weights),
        "target_modules": modules,
        "bias": "none",
        "inference_mode": True,
    }
    return {"adapter_config.json": config, "adapter_model.safetensors": tensors}


def _changed(tuned: TunedModel) -> list[str]:
    """Return the tensors that `unfreeze`, `load` or `reset` has made differ from the base's."""
    changed = []
    for name, tensor in tuned.tensors.items():
        assert tensor.pretrained
        own, base = tuned.saved.weights[tensor.path], replace(tensor.pretrained, files=tuned.files)
        if name not in tuned.files.tensors or (base.read().astype(own.dtype) != own).any():
            changed.append(tensor.path)
    return changed
