# A GAN whose critic and generator take turns. It learns eight Gaussians on a ring, a usual test
# of whether a generator drops modes. `modes` counts those that get 5% of the samples or more.
# `nncli generate RUN --rows 1000` draws points.
# Data: synthetic; see data/README.md.
data:
  train: data/ring.csv
  split: {valid: 0.25}
  fields:
    point: {type: number, columns: [x, y]}
model:
  generator:
    type: block
    from: random_normal([8])
    body:
      hidden: {type: dense, units: 64, activation: leaky_relu, repeat: 3}
      out: {type: dense, units: 2}
  # The critic sees both sides through a fading blur, so that far modes attract samples at first.
  blur: 0.5 * (1 - progress)**2
  critic:
    type: block
    from: point + blur * random_normal([2])
    body:
      hidden: {type: dense, units: 64, activation: leaky_relu, repeat: 3}
      out: {type: dense, units: 1}
  on_fake: {use: critic, from: "generator + blur * random_normal([2])"}
  # The rest only scores: whether a sample is within three standard deviations of each centre.
  angle: pi / 4 * [0, 1, 2, 3, 4, 5, 6, 7]
  is_near: (generator[0] - 2 * cos(angle))**2 + (generator[1] - 2 * sin(angle))**2 < 0.15**2
outputs: {sample: generator}
samples: {point: generator}
metrics:
  modes: sum(mean_rows(is_near) >= 0.05)
  near_a_mode: sum(is_near)
train:
  steps: 5000
  batch: 128
  optimizer: {type: adam, lr: 2e-3, betas: [0.5, 0.99]}
  schedule: linear
  evaluate_every: 500
  updates:
    critic:
      loss: softplus(-critic) + softplus(on_fake)
      # The R1 penalty on the critic's slope at real points. Without it, some seeds drop modes.
      penalty: 0.05 * sum(grad(sum(critic), point)**2)
      only: critic
    generator:
      loss: softplus(-on_fake)
      only: generator
      optimizer: {lr: 1e-3}
