# A diffusion model of 8x8 digits, given their class. A network learns to undo added noise, and a
# loop takes DDPM's steps from pure noise back to a picture. The schedule is a cosine, and the
# network predicts the velocity v, from which both the picture and the noise follow.
# `nncli generate RUN --rows 100 --given digit=7 --out sevens` draws pictures.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
vars: {width: 128, steps: 50}
data:
  train: data/digits.csv
  split: {valid: 0.15}
  fields:
    pixels: {type: features}
    digit: {type: category}
blocks:
  residual:
    inputs: [x, context]
    body:
      normed: {type: layer_norm}
      inner: {type: dense, from: normed + context, units: $width, activation: silu}
      outer: {type: dense, units: $width}
      sum: x + outer
  denoiser:
    inputs: [x, angle, label]
    body:
      class: {type: embedding, from: label, units: $width}
      time: {type: dense, from: "cos(angle * arange(1, 17))", units: $width}
      wide: {type: dense, from: x, units: $width}
      deep: {type: residual, from: [wide, class + time], repeat: 3}
      out: {type: dense, units: $pixels.size}
model:
  # At the angle 0 a picture is clean, and at pi / 2 it is pure noise.
  clean: clip(pixels, -3, 3)
  angle: pi / 2 * random_uniform()
  noise: random_normal([$pixels.size])
  velocity: {type: denoiser, from: [cos(angle) * clean + sin(angle) * noise, angle, digit]}
  angles: pi / 2 * arange($steps + 1) / $steps
  sampler:
    type: loop
    over: {now: "angles[1:]", then: "angles[:-1]"}
    reverse: true
    state:
      x: {init: "random_normal([$pixels.size])", next: earlier}
    body:
      v: {use: velocity, from: [x, now, digit]}
      guess: clip(cos(now) * x - sin(now) * v, -3, 3)
      # A draw from the posterior of the step before, given x and the guess at the clean picture.
      kept: cos(now) / cos(then)
      share: (1 - kept**2) / sin(now)**2
      centre: share * cos(then) * guess + kept * (sin(then) / sin(now))**2 * x
      earlier: centre + sqrt(share) * sin(then) * random_normal([$pixels.size])
samples: {pixels: "reshape(sampler.x, [8, 8, 1])"}
loss: mse(velocity, cos(angle) * noise - sin(angle) * clean)
train:
  steps: 8000
  batch: 128
  optimizer: {type: adamw, lr: 3e-3}
  schedule: cosine
  ema: 0.995
  evaluate_every: 1000
  keep: last
