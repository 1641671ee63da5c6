data:
  train: large_mlp.npz
  fields:
    x: {type: number}
    y: {type: category, classes: 10}
model:
  wide: {type: dense, units: 4096, activation: relu}
  narrow: {type: dense, units: 2048, activation: relu}
  logits: {type: dense, units: 10}
outputs: {y: logits}
train: {steps: 20, batch: 256, optimizer: {type: adam, lr: 1e-3}}
