"""Measure the start, the memory and the files of tuning a language model, beside PyTorch and PEFT.

    pip install torch transformers peft
    python benchmarks/lora.py QUERIES.csv [--steps N] [--whole] [--peer PYTHON] [--only NAME ...]

The CSV file has a text and a label in each row, as Banking77's does. The model learns to answer
with the label in JSON. Each contestant is a new process, which takes the same batches of 8, scores
32 other rows and saves its result. nncli starts with an empty cache, and also writes its checkpoint
and report. `--whole` trains all weights. The memory is the peak resident size, mapped files
included. It needs Linux.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, RANK, ALPHA, RATE, TARGETS = 8, 8, 16, 5e-5, ["q_proj", "v_proj"]
SPLITS = {"train": slice(32, 332), "valid": slice(32)}
CONTESTANTS = ["nncli", "float32", "bfloat16"]  # the last two are PyTorch's dtypes


def write_chats(queries: Path, folder: Path) -> None:
    _, *rows = csv.reader(queries.read_text("utf-8").splitlines())
    rows = [row for row in rows if len(row) == 2]
    random.Random(0).shuffle(rows)
    for split, part in SPLITS.items():
        with (folder / f"{split}.jsonl").open("w") as file:
            for text, label in rows[part]:
                turns = {"user": text, "assistant": json.dumps({"intent": label})}
                messages = [{"role": role, "content": x} for role, x in turns.items()]
                print(json.dumps({"messages": messages}), file=file)


def with_nncli(steps: int, whole: bool) -> None:
    import gc

    gc.set_threshold(100_000)  # as the command line does
    from nncli import api
    from nncli.training.events import StepEnded

    text = {"type": "tokens", "tokenizer": f"hf://{MODEL}", "chat": "messages"}
    optimizer = {"type": "adamw", "lr": RATE}
    recipe = {
        "data": {"train": "train.jsonl", "valid": "valid.jsonl", "fields": {"text": text}},
        "model": {"lm": {"type": "pretrained", "source": f"hf://{MODEL}"}},
        "outputs": {"text": "lm.logits"},
        "train": {"steps": steps, "batch": BATCH, "shuffle": False, "optimizer": optimizer},
    }
    if not whole:
        recipe["lora"] = {"targets": [f"*.{x}" for x in TARGETS], "rank": RANK, "alpha": ALPHA}
    Path("recipe.yaml").write_text(json.dumps(recipe))

    def callback(event: object) -> None:
        if isinstance(event, StepEnded):
            print(time.time(), flush=True)

    api.train(Path("recipe.yaml"), out=Path("result"), callback=callback)


def with_pytorch(steps: int, whole: bool, dtype: str) -> None:
    import peft
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
    if not whole:
        adapters = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=TARGETS)
        model = peft.get_peft_model(model, adapters)
    trained = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)

    def loss(split: str, number: int) -> torch.Tensor:
        lines = Path(f"{split}.jsonl").read_text().splitlines()[number * BATCH :][:BATCH]
        chats = [json.loads(line)["messages"] for line in lines]
        batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        for row, chat in zip(labels, chats, strict=True):
            prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)
            row[: len(prompt["input_ids"])] = -100
        return model(**batch, labels=labels, use_cache=False).loss

    for step in range(steps):
        loss("train", step).backward()
        optimizer.step()
        optimizer.zero_grad()
        print(time.time(), flush=True)
    with torch.no_grad():
        for number in range(SPLITS["valid"].stop // BATCH):
            loss("valid", number)
    model.save_pretrained("result")


def measure(name: str, arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_chats(arguments.queries, Path(folder))
        python = sys.executable if name == "nncli" else arguments.peer
        command = [python, str(Path(__file__).resolve()), *sys.argv[1:], "--inside", name]
        environment, started = os.environ | {"NNCLI_CACHE": f"{folder}/cache"}, time.time()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
        assert child.stdout
        first, *later = map(float, child.stdout.read().split())
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        saved = sum(file.stat().st_size for file in Path(folder, "result").iterdir())
        print(
            f"{name}: first step done after {first - started:.1f} s, "
            f"then {(later[-1] - first) / len(later):.2f} s a step; "
            f"{time.time() - started:.0f} s in all; peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB; "
            f"saved {saved / 1e6:.1f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--steps", type=int, default=5, help="at least 3")
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--peer", default=sys.executable, help="the Python that has PyTorch")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside == "nncli":
        with_nncli(arguments.steps, arguments.whole)
    elif arguments.inside:
        with_pytorch(arguments.steps, arguments.whole, arguments.inside)
    else:
        for name in arguments.only:
            measure(name, arguments)


if __name__ == "__main__":
    main()
