"""This script trains adapters with `peft` for three steps, on tiny models of `ask_families`.

Each case keeps the adapter's tensors before and after, its config, and the merged model's tensors.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.oracles.ask_families import RATE, saved
from tests.oracles.stored import Case, read_cases, write_cases

RANK, ALPHA = 3, 4.5
CONFIG_KEYS = ("peft_type", "task_type", "r", "lora_alpha", "fan_in_fan_out")


def adapter(net):
    with tempfile.TemporaryDirectory() as name:
        net.save_pretrained(name)
        config = json.loads(Path(name, "adapter_config.json").read_text())
        return {key: config[key] for key in CONFIG_KEYS}, load_file(
            f"{name}/adapter_model.safetensors"
        )


def case(name, kind, targets, task=None):
    family = read_cases("families")[name]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(family.answers["files"]["config.json"]))
        save_file(family.start, f"{folder}/model.safetensors")
        base = getattr(transformers, kind).from_pretrained(folder, dtype=torch.float64)
    torch.manual_seed(0)
    options = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=targets, task_type=task)
    net = peft.get_peft_model(base, options).eval()
    start, data = adapter(net)[1], family.data
    real = torch.tensor(np.arange(data["x"].shape[1]) < data["n"][:, None])
    inputs = {"input_ids": torch.tensor(data["x"]), "attention_mask": real * 1}
    optimizer = torch.optim.SGD([x for x in net.parameters() if x.requires_grad], RATE)
    for _ in range(3):
        y = net(**inputs)[0]
        optimizer.zero_grad()
        (torch.sin(y + torch.arange(y.shape[-1])) * real[..., None]).mean().backward()
        optimizer.step()
    config, end = adapter(net)
    merged = {key: x.astype(np.float32) for key, x in saved(net.merge_and_unload())[1].items()}
    return Case({}, {"config": config}, merged, start, end)


if __name__ == "__main__":
    cases = {
        "gpt2": case("gpt2", "GPT2LMHeadModel", "all-linear", "CAUSAL_LM"),
        "qwen3": case("qwen3", "Qwen3ForCausalLM", "all-linear", "CAUSAL_LM"),
        "distilbert": case("distilbert", "DistilBertModel", ["q_lin", "lin1"]),
    }
    write_cases("lora", cases)
