# Which digit each pixel belongs to, by a U-Net. The masks mark faint edges with 255, which is
# ignored. For your own folders, write `train: {picture: images, mask: masks}` and a `size`.
# Data: made from UCI's digits, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
include: nncli:blocks/unet
data:
  train: data/scenes.npz
  split: {valid: 0.1, test: 0.1}
  fields:
    picture: {type: image}
    mask:
      type: mask
      classes: [background, zero, one, two, three, four, five, six, seven, eight, nine]
model:
  shifted: {type: random_crop, padding: 2, with: mask}
  body: {type: unet, filters: 12}
  logits: {type: conv, filters: $mask.classes, kernel: 1}
outputs: {mask: logits}
train:
  epochs: 24
  batch: 8
  optimizer: {type: adamw, lr: 0.01}
  schedule: cosine
  monitor: mask.iou
