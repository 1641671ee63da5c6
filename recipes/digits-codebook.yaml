# A vector-quantised autoencoder (van den Oord et al., 2017): each 8x8 digit becomes 8 codes out of
# 32. No gradient trains the codebook: a code is the moving average of the vectors that chose it.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
vars: {codes: 32, decay: 0.9}
data:
  train: data/digits.csv
  split: {test: 0.2}
  fields:
    pixels: {type: features, exclude: [digit]}
model:
  bounded: clip(pixels, -3, 3)
  wide: {type: dense, units: 128, activation: silu}
  narrow: {type: dense, units: 32}
  vectors: reshape(narrow, [8, 4])
  counts:
    type: state
    shape: $codes
    init: 1
    next: $decay * counts + (1 - $decay) * sum_rows(sum(chosen, axis=0))
  sums:
    type: state
    shape: [$codes, 4]
    init: {type: normal, std: 0.1}
    next: $decay * sums + (1 - $decay) * sum_rows(transpose(chosen) @ vectors)
  codebook: sums / (counts[:, None] + 1e-5)
  code: argmax(-sum((vectors[:, None] - codebook)**2, axis=-1), axis=-1)
  chosen: one_hot(code, $codes)
  quantised: vectors + stop_gradient(codebook[code] - vectors)    # the gradient passes straight through
  hidden: {type: dense, from: flatten(quantised), units: 128, activation: silu}
  restored: {type: dense, units: $pixels.size}
outputs: {code: code, restored: restored}
loss: mean(mse(restored, bounded)) + 0.25 * mean(mse(vectors, codebook[code]))
metrics:
  error: mse(restored, bounded)
  variance: square(bounded)       # the error of restoring nothing
  used: sum_rows(sum(chosen, axis=0)) > 0
train:
  epochs: 40
  batch: 64
  optimizer: {type: adamw, lr: 5e-3}
  schedule: cosine
