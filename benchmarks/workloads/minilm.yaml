# All of MiniLM is trained, with dropout, on Banking77's `train.csv`.
vars: {base: hf://sentence-transformers/all-MiniLM-L6-v2}
data:
  train: train.csv
  fields:
    text: {type: tokens, tokenizer: $base}
    category: {type: category}
model:
  encoder: {type: pretrained, source: $base}
  logits: {type: dense, from: encoder.pooled, units: $category.classes}
outputs: {category: logits}
train: {steps: 15, batch: 32, optimizer: {type: adamw, lr: 1e-4}}
