# Teach the language model SmolLM2 to answer an order of drinks in JSON, with LoRA.
# It needs the `hub` extra.
# Weights: SmolLM2-135M-Instruct, by Hugging Face, Apache 2.0 (269 MB).
vars: {base: "hf://HuggingFaceTB/SmolLM2-135M-Instruct"}
data:
  train: data/orders.csv
  split: {valid: 0.1}
  fields:
    text: {type: tokens, tokenizer: $base, prompt: request, answer: order}
model:
  lm: {type: pretrained, source: $base, from: text}
outputs: {text: lm.logits}    # the loss is on the answers and their end token
lora: {targets: [lm], rank: 8, alpha: 16}    # only the adapters train
train:
  epochs: 1
  batch: 4
  optimizer: {type: adamw, lr: 5e-4}
  schedule: {type: linear, warmup: 6}
  clip: 1
  keep: last
