# 26 columns that look up one table of a million rows.
data:
  train: embedding.npz
  fields:
    x: {type: number}
    y: {type: category, classes: 4}
model:
  embed: {type: embedding, count: 1000000, units: 32}
  flat: {type: flatten}
  hidden: {type: dense, units: 256, activation: relu, repeat: 2}
  logits: {type: dense, units: 4}
outputs: {y: logits}
train: {steps: 100, batch: 256, optimizer: {type: adam, lr: 1e-3}}
