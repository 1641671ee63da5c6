# The usual choice for convolutional networks with batch norm.
train:
  optimizer: {type: sgd, lr: 0.02, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
  schedule: cosine
