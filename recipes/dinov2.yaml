# Classify your own pictures with a logistic regression on DINOv2, which sees each picture once.
# Fill pictures/CLASS/, or add --set data.train=FOLDER. It needs the `images` and `hub` extras.
# The numbers suit about 500 pictures; `nncli init FOLDER --model` drafts them for yours.
# Weights: DINOv2-small, by Oquab and others (Meta), Apache 2.0 (88 MB).
vars: {base: "hf://facebook/dinov2-small"}
data:
  train: pictures
  split: {folds: 5}    # each trains a head, and scores it
  fields:
    image: {type: image, preprocessor: $base}
    label: {type: category}
model:
  encoder: {type: pretrained, source: $base}
  joined: concat(encoder[0], mean(encoder[1:], axis=0))    # class token and patches
  scaled: joined * 0.21    # to a spread of 10, which `weight_decay` suits
  head: {type: dense, units: $label.classes, init: zeros}
outputs: {label: head}
train:
  freeze: [encoder]    # a logistic regression on outputs that are computed once
  steps: 100
  batch: all
  optimizer: {type: lbfgs, weight_decay: 0.0087}
  decay_scale: {head.bias: 0}
  evaluate_every: 25
  keep: last
