"""This script stores the greedy tokens of `transformers`, for tiny models and for real ones.

The tiny ones are those of `ask_families`, and the adapters those that `ask_lora` trained. A case
of theirs runs to the model's last position, and keeps each step's logits.
"""

import json
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from safetensors.numpy import save_file

from tests.oracles.stored import Case, read_cases, write_cases

PROMPT = [5, 9, 3, 12, 7, 7, 4, 10, 6, 11, 8]
POSITIONS = 70  # more than a block of keys
REAL = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": [{"role": "user", "content": "Name three colours."}],
    "distilbert/distilgpt2": "The capital of France is a city where",
}


def tiny(name, adapted=False):
    family = read_cases("families")[name]
    changes = {} if name == "gpt2" else {"max_position_embeddings": POSITIONS}
    with tempfile.TemporaryDirectory() as folder:
        config = family.answers["files"]["config.json"] | changes
        Path(folder, "config.json").write_text(json.dumps(config))
        save_file(family.start, f"{folder}/model.safetensors")
        net = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)
    net.generation_config.eos_token_id = None
    prompt = PROMPT[:3] if name == "gpt2" else PROMPT
    steps = net.config.max_position_embeddings - len(prompt) + 1
    if adapted:
        case = read_cases("lora")[name]
        options = peft.LoraConfig(**case.answers["config"], target_modules="all-linear")
        net = peft.get_peft_model(net, options)
        peft.set_peft_model_state_dict(net, {k: torch.tensor(x) for k, x in case.end.items()})
    found = net.eval().generate(
        input_ids=torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt)),
        max_new_tokens=steps,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    new = found.sequences[0, len(prompt) :].tolist()
    answers = {"config": changes, "prompt": prompt, "new": new}
    return Case({}, answers, {"logits": torch.cat(found.logits).float().numpy()})


def real(name, prompt):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if isinstance(prompt, str):
        inputs = tokenizer(prompt, return_tensors="pt")
    else:
        options = {"add_generation_prompt": True, "return_tensors": "pt", "return_dict": True}
        inputs = tokenizer.apply_chat_template(prompt, **options)
    count = inputs["input_ids"].shape[1]
    new = net.generate(**inputs, max_new_tokens=48, do_sample=False)[0, count:]
    text = tokenizer.decode(new, skip_special_tokens=True)
    return Case({}, {"prompt": prompt, "text": text, "counts": [count, len(new)]})


if __name__ == "__main__":
    cases = {name: tiny(name) for name in ("gpt2", "llama", "qwen2", "qwen3")}
    cases |= {f"{name} lora": tiny(name, adapted=True) for name in ("gpt2", "qwen3")}
    write_cases("generation", cases | {name: real(name, x) for name, x in REAL.items()})
