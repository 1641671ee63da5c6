# Which digits a picture holds. A cell such as `3;7` gives the row's labels.
# Data: made from UCI's digits, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
data:
  train: data/scenes.npz
  split: {valid: 0.1, test: 0.1}
  fields:
    picture: {type: image}
    digits: {type: labels}
model:
  first: {type: conv, filters: 16, kernel: 5, padding: same, activation: relu}
  pool: {type: max_pool, size: 2}
  second: {type: conv, filters: 64, kernel: 5, padding: same, bias: false}
  norm: {type: batch_norm, activation: relu}
  scores: {type: conv, filters: $digits.classes, kernel: 3}
  anywhere: logsumexp(scores, axis=[0, 1]) - 6
outputs: {digits: anywhere}
train:
  epochs: 15
  batch: 16
  optimizer: {type: adamw, lr: 0.005}
  schedule: cosine
  monitor: digits.micro_f1
