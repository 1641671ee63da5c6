"""This script saves a tiny random model of each family with `transformers`, and runs it.

Each case keeps the folder's files, the outputs for a padded batch, and the tensors after three
steps of SGD. No two sizes of a model are equal, so that a missed transpose shows.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

from tests.oracles.stored import Case, write_cases

LENGTHS = np.array([7, 2, 5, 1])
RATE = 0.25
LAYERS = {"hidden_size": 6, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT = LAYERS | {"vocab_size": 13, "intermediate_size": 5, "max_position_embeddings": 9}
LLAMA = BERT | {"hidden_size": 8, "num_key_value_heads": 1}
VIT = LAYERS | {"image_size": 6, "patch_size": 2}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 0.25,
    "high_freq_factor": 1.0,
    "original_max_position_embeddings": 8,
}


def scramble(net, random):
    """Set the tensors to numbers that both float16 and bfloat16 hold exactly."""
    for name, tensor in net.state_dict().items():
        if tensor.is_floating_point():
            values = random.integers(-48, 49, tensor.shape) / 64
            is_scale = name.endswith("_var") or (tensor.ndim == 1 and name.endswith("weight"))
            tensor.copy_(torch.tensor(abs(values) + 0.5 if is_scale else values))


def saved(net, **options):
    """Return the JSON files and the tensors that `transformers` writes."""
    with tempfile.TemporaryDirectory() as name:
        net.save_pretrained(name, **options)
        files = {x.name: json.loads(x.read_text()) for x in Path(name).glob("*.json")}
        shards = map(load_file, Path(name).glob("*.safetensors"))
        return files, {key: x for shard in shards for key, x in shard.items()}


def text_inputs(net, random):
    real = np.arange(LENGTHS.max()) < LENGTHS[:, None]
    ids = np.where(real, random.integers(3, 13, real.shape), net.config.pad_token_id or 0)
    data, inputs = {"x": ids, "n": LENGTHS}, {"input_ids": ids, "attention_mask": real * 1}
    if net.config.model_type == "bert":
        data["segments"] = inputs["token_type_ids"] = random.integers(0, 2, real.shape)
    return data, {key: torch.tensor(x) for key, x in inputs.items()}, torch.tensor(real)[..., None]


def picture_inputs(net, random, shape):
    x = random.normal(size=(len(LENGTHS), *shape, 3)).astype(np.float16)
    inputs = {"pixel_values": torch.tensor(x).double().movedim(-1, 1)}
    if net.config.model_type == "vit":
        inputs["interpolate_pos_encoding"] = True
    return {"x": x}, inputs, torch.tensor(True)


def case(kind, config, *, picture=None, whole_config=False, sharded=False):
    """Without `whole_config`, config.json omits the defaults, as old ones do."""
    random, cls = np.random.default_rng(0), getattr(transformers, kind)
    net = cls(cls.config_class(**json.loads(json.dumps(config)))).double().eval()
    scramble(net, random)
    files, start = saved(net, max_shard_size="5KB" if sharded else "1GB")
    files.pop("generation_config.json", None)
    if not whole_config:
        files["config.json"] = {"model_type": net.config.model_type, **config}
    data, inputs, real = (
        picture_inputs(net, random, picture) if picture else text_inputs(net, random)
    )

    def outputs():
        states = net.base_model(**inputs).last_hidden_state
        found = {"states": states.movedim(1, -1) if states.ndim == 4 else states}
        return found | ({"logits": net(**inputs).logits} if net.can_generate() else {})

    data |= {key: x.detach().float().numpy() for key, x in outputs().items()}
    net.train(net.config.model_type == "resnet")  # for its batch norms; the others have dropout
    optimizer = torch.optim.SGD(net.parameters(), RATE)
    for _ in range(3):
        *_, y = outputs().values()
        optimizer.zero_grad()
        (torch.sin(y + torch.arange(y.shape[-1])) * real).mean().backward()
        optimizer.step()

    def narrowed(tensors, dtype):
        return {k: x.astype(dtype) if x.dtype.kind == "f" else x for k, x in tensors.items()}

    answers = {"files": files, "prefix": net.base_model_prefix, "rate": RATE}
    return Case({}, answers, data, narrowed(start, np.float16), narrowed(saved(net)[1], np.float32))


def cases():
    distilbert = {"dim": 6, "n_layers": 2, "n_heads": 2, "hidden_dim": 5}
    gpt2 = {"vocab_size": 13, "n_embd": 6, "n_layer": 2, "n_head": 2, "n_positions": 9}
    one_layer = {"num_hidden_layers": 1}
    resnet = {"embedding_size": 4, "depths": [2, 1, 1, 1]}
    linear = {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0}
    return {
        "bert": case("BertForMaskedLM", BERT),
        "distilbert": case(
            "DistilBertModel", distilbert | {"vocab_size": 13, "max_position_embeddings": 9}
        ),
        "roberta": case("RobertaForMaskedLM", BERT | one_layer | {"type_vocab_size": 1}),
        "xlm-roberta": case("XLMRobertaModel", BERT | one_layer, whole_config=True),
        "gpt2": case("GPT2LMHeadModel", gpt2),
        "llama": case(
            "LlamaForCausalLM",
            LLAMA | {"head_dim": 6, "rope_theta": 30.0, "rope_scaling": LLAMA3},
            sharded=True,
        ),
        "qwen2": case(
            "Qwen2ForCausalLM",
            LLAMA | one_layer | {"tie_word_embeddings": True, "rope_parameters": linear},
            whole_config=True,
        ),
        "qwen3": case(
            "Qwen3ForCausalLM",
            LLAMA | one_layer | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6},
        ),
        "vit": case("ViTForImageClassification", VIT | {"intermediate_size": 5}, picture=(6, 6)),
        "dinov2": case("Dinov2Model", VIT | one_layer | {"mlp_ratio": 2}, picture=(4, 11)),
        "dinov2-gated": case(
            "Dinov2Model",
            VIT | one_layer | {"mlp_ratio": 2, "use_swiglu_ffn": True},
            picture=(6, 6),
            whole_config=True,
        ),
        "resnet": case(
            "ResNetForImageClassification",
            resnet | {"hidden_sizes": [8, 8, 12, 8]},
            picture=(34, 33),
        ),
        "resnet-basic": case(
            "ResNetModel",
            resnet | {"hidden_sizes": [4, 3, 2, 3], "layer_type": "basic"},
            picture=(34, 33),
        ),
    }


if __name__ == "__main__":
    write_cases("families", cases())
