include: nncli:blocks/residual
data:
  train: resnet18.npz
  fields:
    x: {type: number}
    y: {type: category, classes: 10}
model:
  stem: {type: conv, filters: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  norm: {type: batch_norm, activation: relu}
  smaller: {type: max_pool, size: 3, stride: 2, padding: 1}
  first: {type: basic_block, filters: 64, repeat: 2}
  second: {type: resnet_stage, filters: 128}
  third: {type: resnet_stage, filters: 256}
  fourth: {type: resnet_stage, filters: 512}
  pooled: {type: global_pool}
  logits: {type: dense, units: 10}
outputs: {y: logits}
train: {steps: 6, batch: 16, optimizer: {type: adam, lr: 1e-3}}
