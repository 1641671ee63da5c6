"""This script stores what `transformers` makes of texts, chats and pictures.

It builds tiny tokenizers, and asks real ones. It needs transformers, tokenizers 0.2x and Pillow.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import transformers
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

TEXTS = [
    "Where is my card?",
    "  Café au lait, s'il vous plaît. ",
    "",
    "2024",
    "漢字 and 🙂\n\nin  12 lines",
    "a [SEP] b <|im_end|> c </s>",
    "the cat sat on the mat, and the dog sat on the log, " * 3,
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is the cat?"},
    {"role": "assistant", "content": "On the mat."},
    {"role": "user", "content": "And <the> dog, é?"},
    {"role": "assistant", "content": "On the log 🙂"},
]
TEMPLATE = """{{ bos_token }}{% if strftime_now('%Y') | int < 2000 %}old{% endif %}
{% for message in messages %}
    {% if message.role not in ['system', 'user', 'assistant'] %}
        {{ raise_exception('no such role: ' + message.role) }}
    {% elif message.role == 'assistant' %}
<|im_start|>assistant
{% generation %}{{ message.content }}<|im_end|>{% endgeneration %}

        {% continue %}
    {% endif %}
<|im_start|>{{ message.role }}
{{ message.content | tojson }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
LENGTH = 16
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
STATISTICS = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PROCESSORS = {
    "ViT": {"image_processor_type": "ViTImageProcessor", "size": 8},
    "Bit": STATISTICS
    | {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 11}}
    | {"crop_size": {"height": 8, "width": 6}, "rescale_factor": 0.005},
    "ConvNext": STATISTICS
    | {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 8, "crop_pct": 0.7},
}


def word_pieces():
    """The files of a BERT tokenizer that pads and cuts by itself, and whose settings keep case."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    special = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
    tokenizer.train_from_iterator(
        TEXTS, trainers.WordPieceTrainer(vocab_size=110, special_tokens=special)
    )
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.enable_padding(length=8, pad_id=3)
    tokenizer.enable_truncation(8)
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "model_max_length": 48}
    return {"tokenizer.json": json.loads(tokenizer.to_str()), "tokenizer_config.json": settings}


def byte_pairs():
    """The files of a chat model's tokenizer, whose pad id is its end id."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=280,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([TEXTS[-1], "assistant user " * 9], trainer)
    settings = {"tokenizer_class": "GPT2Tokenizer", "bos_token": "<|endoftext|>"}
    settings |= {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>", "truncation_side": "left"}
    return {
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "tokenizer_config.json": settings | {"chat_template": TEMPLATE},
        "generation_config.json": {"eos_token_id": [2, 0]},
    }


def answers(source):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"padding": "max_length", "truncation": True, "max_length": LENGTH}
    options |= {"padding_side": "right", "return_token_type_ids": True}
    found = {
        "single": dict(tokenizer(TEXTS, **options)),
        "pair": dict(tokenizer(TEXTS, TEXTS[::-1], **options)),
        "plain": tokenizer(TEXTS, add_special_tokens=False).input_ids,
        "size": len(tokenizer),
    }
    if tokenizer.chat_template:
        whole = tokenizer.apply_chat_template(CHAT, return_assistant_tokens_mask=True)
        prompt = tokenizer.apply_chat_template(CHAT[1:2], add_generation_prompt=True)
        found |= {"chat": dict(whole), "prompt": prompt["input_ids"]}
    return found


def pictures():
    random = np.random.default_rng(0)
    found = {
        f"image/{index}": random.integers(256, size=shape, dtype=np.uint8)
        for index, shape in enumerate([(23, 37, 3), (30, 17, 3), (5, 6, 3)])
    }
    images = list(map(Image.fromarray, found.values()))
    for kind, settings in PROCESSORS.items():
        processor = getattr(transformers, f"{kind}ImageProcessorPil").from_dict(dict(settings))
        found[kind] = np.stack(processor(images).pixel_values).transpose(0, 2, 3, 1).copy()
    return found


if __name__ == "__main__":
    stored = {"texts": TEXTS, "chat": CHAT, "processors": PROCESSORS, "tokenizers": {}}
    for build in (word_pieces, byte_pairs):
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files := build()).items():
                Path(folder, name).write_text(json.dumps(content))
            stored["tokenizers"][build.__name__] = answers(folder) | {"files": files}
    stored["tokenizers"] |= {f"hf://{name}": answers(name) for name in REAL}
    here = Path(__file__).parent
    (here / "preprocessing.json").write_text(json.dumps(stored, separators=(",", ":")) + "\n")
    save_file(pictures(), here / "preprocessing.safetensors")
