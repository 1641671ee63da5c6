# Transfer in two stages, offline. An encoder first learns to restore damaged images, with no
# labels. Then it is frozen, and only a linear head learns the digits from its features.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
include: [nncli:blocks/residual, nncli:optimizers/adamw-one-cycle]
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    pixels: {type: features}
    digit: {type: category}
model:
  bounded: clip(pixels, -3, 3)
  damaged: {type: dropout, rate: 0.3}
  encoder:
    type: block
    body:
      wide: {type: dense, units: 128, activation: relu}
      deep: {type: residual_dense, width: 128}
      norm: {type: batch_norm, activation: relu}
  restored: {type: dense, units: $pixels.size}
  head: {type: dense, from: encoder, units: $digit.classes}
outputs: {digit: head}
train:
  batch: 64
  stages:
    pretrain:
      epochs: 40
      loss: mse(restored, bounded)
    probe:
      epochs: 30
      freeze: [encoder]
      optimizer: {lr: 2e-2}
