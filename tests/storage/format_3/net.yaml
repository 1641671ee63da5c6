data:
  train: rows.jsonl
  split: {valid: 0.25}
  fields:
    ids: {type: number}
    kind: {type: category}
model:
  net: {type: pretrained, source: base, from: ids, dropout: 0}
  logits: {type: dense, from: net.pooled, units: $kind.classes}
outputs: {kind: logits}
lora: {targets: ["*.c_attn"], rank: 2}
train:
  epochs: 2
  batch: 6
  evaluate_every: 2
  freeze: [logits.bias]
  optimizer: {type: adam, lr: 0.05}
engine: numpy
parallel: {threads: 1, workers: 1}
