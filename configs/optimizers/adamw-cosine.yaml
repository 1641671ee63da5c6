# The usual choice for transformers: a warm start, a slow decay and clipped gradients.
train:
  optimizer: {type: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1}
  schedule: {type: cosine, warmup: 100}
  clip: 1
