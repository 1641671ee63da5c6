seed: 0
data:
  train: ../rows.jsonl
  split: {folds: 2}
  fields:
    table: {type: features, columns: [age, colour]}
    kind: {type: category}
    price: {type: number, normalize: standard}
model:
  hidden: {type: dense, from: table, units: 3, activation: tanh}
  logits: {type: dense, units: $kind.classes}
  amount: {type: dense, from: hidden, units: 1}
outputs: {kind: logits, price: "amount[0]"}
train: {epochs: 8, batch: 8, optimizer: {type: adam, lr: 0.05}}
engine: numpy
parallel: {workers: 1}
search: {trials: 2, space: {model.hidden.units: [3, 4]}}
