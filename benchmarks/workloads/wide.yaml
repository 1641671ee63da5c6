# 26 columns of 1,000 values each, numbered in one range, and 100 columns of numbers.
data:
  train: wide.npz
  fields:
    x: {type: category, classes: 26000}
    n: {type: number}
    y: {type: category, classes: 4}
model:
  embed: {type: embedding, from: x, units: 16}
  flat: {type: flatten}
  hidden: {type: dense, from: "concat(flat, n)", units: 256, activation: relu, repeat: 2}
  logits: {type: dense, units: 4}
outputs: {y: logits}
train: {steps: 1000, batch: 256, optimizer: {type: adam, lr: 1e-3}}
