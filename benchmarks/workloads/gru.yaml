data:
  train: gru.npz
  fields:
    x: {type: category, classes: 2000}
    n: {type: number}
    y: {type: category, classes: 8}
model:
  embed: {type: embedding, from: x, units: 64}
  rnn: {type: gru, units: 128, lengths: n}
  logits: {type: dense, from: rnn.last, units: 8}
outputs: {y: logits}
train: {steps: 250, batch: 64, optimizer: {type: adam, lr: 1e-3}}
