# Which words of a request name its start, its end and its day, by a GRU that reads both ways.
# Data: made up; see data/README.md.
data:
  train: data/trips.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    request: {type: tokens}
    tags: {type: category, aligned_with: request}
model:
  words: {type: embedding, units: 24}
  context: {type: gru, units: 24, bidirectional: true, lengths: request.length}
  logits: {type: dense, units: $tags.classes}
outputs: {tags: logits}
train:
  epochs: 10
  batch: 16
  optimizer: {type: adamw, lr: 0.02}
  schedule: cosine
  monitor: tags.entity_f1
