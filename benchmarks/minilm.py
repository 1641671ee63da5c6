"""Time MiniLM on Banking77's texts: PyTorch's training step, or embedding them.

    minilm.py {minilm,minilm_grouped} {torch,torch-compile} TRAIN.csv
    minilm.py minilm_embed {nncli,onnxruntime} TRAIN.csv

Prints one JSON line, as `peers.py` does. PyTorch pads each batch to its longest text. Its batches
are random, or else grouped by length. Embedding includes tokenising, and takes every eighth text.
"""

import csv
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, TIMED_BATCHES = 32, 12


def torch_step(classes, compiled):
    import torch
    import transformers
    from torch.nn import functional as F

    # nncli has no dropout within attention, and PyTorch is faster without it.
    options = {"add_pooling_layer": False, "attention_probs_dropout_prob": 0.0}
    encoder = transformers.AutoModel.from_pretrained(MODEL, **options).train()
    head = torch.nn.Linear(encoder.config.hidden_size, classes)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], 1e-4, fused=True)

    def loss_of(y, ids, mask):
        states = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return F.cross_entropy(head(F.normalize((states * mask[..., None]).sum(1))), y)

    loss_of = torch.compile(loss_of, dynamic=True) if compiled else loss_of

    def step(*arrays):
        optimizer.zero_grad()
        loss_of(*map(torch.from_numpy, arrays)).backward()
        optimizer.step()

    return step


def tokenised(texts):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    return lambda: [each.ids for each in tokenizer.encode_batch(texts)]


def batches_of(order):
    return np.split(order, range(BATCH, len(order), BATCH))


def padded(ids, rows):
    """The ids of these rows, padded to the longest, and their mask."""
    longest = max(len(ids[row]) for row in rows)
    batch = np.array([ids[row] + [0] * (longest - len(ids[row])) for row in rows])
    return batch, (batch != 0).astype(np.int64)


def training(texts, labels, grouped, compiled):
    """Calls to warm up with, and steps that are spread evenly over an epoch's batches by length."""
    names, y = np.unique(labels, return_inverse=True)
    step, ids = torch_step(len(names), compiled), tokenised(texts)()
    lengths = np.array([*map(len, ids)])
    order = np.argsort(lengths) if grouped else np.random.default_rng(0).permutation(len(ids))
    batches = sorted(batches_of(order)[:-1], key=lambda rows: lengths[rows].max())
    middles = [len(batches) * (2 * n + 1) // (2 * TIMED_BATCHES) for n in range(TIMED_BATCHES)]
    calls = [lambda rows=batches[n]: step(y[rows], *padded(ids, rows)) for n in middles]
    return calls[TIMED_BATCHES // 2 :][:2], calls


def onnxruntime_embedding(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session, tokenise = onnxruntime.InferenceSession(file, options), tokenised(texts)

    def embed():
        ids, vectors = tokenise(), np.empty((len(texts), 384), np.float32)
        for rows in batches_of(np.argsort([*map(len, ids)])):
            batch, mask = padded(ids, rows)
            inputs = {"input_ids": batch, "attention_mask": mask, "token_type_ids": 0 * batch}
            vectors[rows] = np.einsum("btc,bt->bc", session.run(None, inputs)[0], mask > 0)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def nncli_embedding(texts, file, folder):
    import nncli

    text = {"type": "tokens", "tokenizer": f"hf://{MODEL}"}
    recipe = {
        "data": {"train": str(file.resolve()), "fields": {"text": text}},
        "model": {"encoder": {"type": "pretrained", "source": f"hf://{MODEL}"}},
        "outputs": {"embedding": "encoder.pooled"},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    run = nncli.train(folder / "recipe.yaml", folder / "run")
    return lambda: run.predict({"text": texts})["embedding"]


def main():
    workload, contender, file = sys.argv[1:]
    with Path(file).open(encoding="utf-8", newline="") as lines:
        _, *rows = csv.reader(lines)
    texts, labels = map(list, zip(*rows, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        if contender == "nncli":
            warm_up = calls = [nncli_embedding(texts[::8], Path(file), Path(folder))]
        elif contender == "onnxruntime":
            warm_up = calls = [onnxruntime_embedding(texts[::8])]
        else:
            kind = workload == "minilm_grouped", contender == "torch-compile"
            warm_up, calls = training(texts, labels, *kind)
        ends = []
        for call in warm_up + calls:
            call()
            ends.append(time.time())
    mean = (ends[-1] - ends[len(warm_up) - 1]) / len(calls)
    print(json.dumps({"first_step_at": ends[0], "step_ms": 1e3 * mean}))


if __name__ == "__main__":
    main()
