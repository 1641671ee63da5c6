# Fine-tune an ImageNet ResNet-18 on your own images: first a new head, then `layer4` too.
# Fill pictures/CLASS/, or add --set data.train=FOLDER. It needs the `images` and `hub` extras.
# Weights: timm's resnet18.a1_in1k, by Wightman, Touvron and Jegou, Apache 2.0 (47 MB).
include: nncli:blocks/residual
data:
  train: pictures
  split: {valid: 0.15, test: 0.15}
  fields:
    image: {type: image, size: 224, channels: 3}
    label: {type: category}
model:
  mirrored: {type: random_flip}
  scaled: (mirrored - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
  conv1: {type: conv, filters: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  bn1: {type: batch_norm, activation: relu}
  maxpool: {type: max_pool, size: 3, stride: 2, padding: 1}
  layer1: {type: basic_block, filters: 64, repeat: 2}
  layer2: {type: resnet_stage, filters: 128}
  layer3: {type: resnet_stage, filters: 256}
  layer4: {type: resnet_stage, filters: 512}
  pooled: {type: global_pool}
  fc: {type: dense, units: $label.classes}
outputs: {label: fc}
load:
  - {source: "hf://timm/resnet18.a1_in1k", skip: [fc]}
train:
  batch: 16
  schedule: cosine
  freeze: ["*"]
  stages:
    head: {epochs: 3, unfreeze: [fc], optimizer: {type: adamw, lr: 1e-2}}
    thaw: {epochs: 4, unfreeze: [fc, layer4], optimizer: {type: adamw, lr: 1e-3}}
