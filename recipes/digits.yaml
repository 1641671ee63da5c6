# Handwritten digits of 8x8 pixels.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    pixels: {type: features}
    digit: {type: category}
model:
  bounded: clip(pixels, -3, 3)    # a pixel that is seldom inked standardises to a huge value
  noisy: {type: dropout, rate: 0.1}
  hidden: {type: dense, units: 128, activation: relu}
  thinned: {type: dropout, rate: 0.2}
  logits: {type: dense, units: $digit.classes}
outputs: {digit: logits}
loss: cross_entropy(logits, digit, smoothing=0.1)
train:
  epochs: 40
  batch: 64
  optimizer: {type: adamw, lr: 1e-2}
  schedule: cosine
  keep: last
