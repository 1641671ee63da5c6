"""This script runs real models from the Hub with `transformers`, for the tests marked `pretrained`.

Of a language model's logits and of the hidden states it keeps a slice.
"""

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from tests.oracles.stored import Case, smooth_picture, write_cases

TEXTS = ["My new card still has not arrived, what can I do?", "Thanks!"]
SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
PICTURES = ("facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50")
MODELS = (SENTENCES, *LANGUAGE, PICTURES[0])


@torch.no_grad()
def case(name):
    kind = transformers.AutoModelForCausalLM if name in LANGUAGE else transformers.AutoModel
    net, data = kind.from_pretrained(name, dtype=torch.float32).eval(), {}
    if name in PICTURES:
        inputs = {"pixel_values": torch.tensor(smooth_picture()).movedim(-1, 1)}
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
        data |= {"x": inputs["input_ids"], "n": inputs["attention_mask"].sum(1)}
    states = net.base_model(**inputs).last_hidden_state
    data["states"] = (states.movedim(1, -1) if states.ndim == 4 else states)[..., ::64]
    if name in LANGUAGE:
        data["logits"] = net(**inputs).logits[..., ::1000]
    if name == SENTENCES:
        data["pooled"] = SentenceTransformer(name).encode(TEXTS)
    return Case({}, {"texts": TEXTS}, {key: np.asarray(x) for key, x in data.items()})


if __name__ == "__main__":
    write_cases("pretrained", {name: case(name) for name in MODELS})
