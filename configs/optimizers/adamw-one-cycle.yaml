# A quick way to a good score within a fixed number of epochs.
train:
  optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.05}
  schedule: one_cycle
