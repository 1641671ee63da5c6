# The first 11 of the 13 blocks of MobileNet, on 128x128.
data:
  train: mobilenet.npz
  fields:
    x: {type: number}
    y: {type: category, classes: 10}
blocks:
  separable:
    args: {given: 512, filters: 512, stride: 1}
    body:
      depthwise:
        {type: conv, filters: $given, groups: $given, kernel: 3, stride: $stride, padding: 1, bias: false}
      norm1: {type: batch_norm, activation: relu}
      pointwise: {type: conv, filters: $filters, kernel: 1, bias: false}
      norm2: {type: batch_norm, activation: relu}
model:
  stem: {type: conv, filters: 32, kernel: 3, stride: 2, padding: 1, bias: false}
  norm: {type: batch_norm, activation: relu}
  to64: {type: separable, given: 32, filters: 64}
  to128: {type: separable, given: 64, filters: 128, stride: 2}
  at128: {type: separable, given: 128, filters: 128}
  to256: {type: separable, given: 128, filters: 256, stride: 2}
  at256: {type: separable, given: 256, filters: 256}
  to512: {type: separable, given: 256, stride: 2}
  at512: {type: separable, repeat: 5}
  pooled: {type: global_pool}
  logits: {type: dense, units: 10}
outputs: {y: logits}
train: {steps: 20, batch: 16, optimizer: {type: adam, lr: 1e-3}}
