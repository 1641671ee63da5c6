# A variational autoencoder of 8x8 digits. `predict` gives each image's code and reconstruction,
# and `nncli generate RUN --rows 100 --out pictures` draws new digits.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
include: nncli:blocks/residual
vars: {latent: 8}
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    pixels: {type: features, exclude: [digit]}
model:
  bounded: clip(pixels, -3, 3)
  encoder:
    type: block
    body:
      wide: {type: dense, units: 96, activation: silu}
      deep: {type: residual_dense, width: 96, activation: silu}
      centre: {type: dense, units: $latent}
      log_variance: {type: dense, from: deep, units: $latent}
  spread: exp(encoder.log_variance / 2)
  sample: encoder.centre + training * spread * random_normal([$latent])
  decoder:
    type: block
    body:
      wide: {type: dense, units: 96, activation: silu}
      deep: {type: residual_dense, width: 96, activation: silu}
      out: {type: dense, units: $pixels.size}
  divergence: sum(encoder.centre**2 + spread**2 - encoder.log_variance - 1) / 2
  from_prior: {use: decoder, from: "random_normal([$latent])"}
outputs: {code: encoder.centre, reconstruction: decoder}
samples: {pixels: "reshape(from_prior, [8, 8, 1])"}
loss: sum(mse(decoder, bounded)) + divergence
metrics:
  squared_error: mse(decoder, bounded)
  divergence: divergence
train:
  epochs: 60
  batch: 64
  optimizer: {type: adamw, lr: 5e-3}
  schedule: cosine
