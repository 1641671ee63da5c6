include: nncli:blocks/residual
data:
  train: resnet.npz
  fields:
    x: {type: number}
    y: {type: category, classes: 10}
model:
  stem: {type: conv, filters: 16, kernel: 3, padding: 1, bias: false}
  norm: {type: batch_norm, activation: relu}
  first: {type: basic_block, filters: 16}
  second: {type: downsampling_block, filters: 32}
  third: {type: downsampling_block, filters: 64}
  pooled: {type: global_pool}
  logits: {type: dense, units: 10}
outputs: {y: logits}
train: {steps: 150, batch: 32, optimizer: {type: adam, lr: 1e-3}}
