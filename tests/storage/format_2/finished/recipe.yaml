version: 1
seed: 0
dtype: float32
engine: numpy
data:
  train: /tmp/stored/rows.jsonl
  split: {valid: 0.25, test: 0.0}
  fields:
    table:
      type: features
      columns: [age, colour, day]
      offset: 0
      pad: false
      exclude: []
      categories: []
    signal: {type: number, offset: 0, pad: false, normalize: minmax}
    text: {type: tokens, offset: 0, pad: false, length: 4}
    picture: {type: image, offset: 0, pad: false}
    kind: {type: category, offset: 0, pad: false, balance: false, unknown: false}
    price: {type: number, offset: 0, pad: false, normalize: standard}
  allow_leaks: false
  stride: 1
  blanks: error
  encoding: utf-8
blocks:
  normed:
    args: {width: 4}
    body:
      linear: {type: dense, units: $width, bias: false}
      norm: {type: batch_norm}
      out: tanh(norm)
model:
  parts: {type: pca, from: signal, variance: 0.9}
  words: {type: embedding, from: text, units: 3}
  reader:
    type: loop
    over: {word: words}
    lengths: text.length
    state:
      h: {size: 3, next: mix}
    body:
      mix: {type: dense, from: 'concat(word, h)', units: 3, activation: tanh}
  edges: {type: conv, from: picture, filters: 2, kernel: 2, activation: tanh}
  hidden:
    type: normed
    from: concat(table, parts, reader.h, reshape(edges, [-1]))
    width: 6
  drop: {type: dropout, rate: 0.1}
  logits: {type: dense, units: $kind.classes}
  amount: {type: dense, from: hidden, units: 1}
outputs:
  kind: logits
  price: amount[0]
train:
  stages:
    head:
      epochs: 2
      batch: 8
      shuffle: true
      last_batch: keep
      optimizer:
        type: sgd
        lr: 0.1
        weight_decay: 0.0
        momentum: 0.9
        dampening: 0.0
        nesterov: false
      schedule: {type: constant, warmup: 0}
      freeze: [words]
      reduce: mean
      monitor: {metric: loss}
    whole:
      epochs: 4
      batch: 8
      shuffle: true
      last_batch: keep
      optimizer:
        type: adamw
        lr: 0.02
        weight_decay: 0.01
        betas: [0.9, 0.999]
        eps: 1.0e-08
        amsgrad: false
      schedule: {type: cosine, warmup: 0, min_lr: 0.0}
      reduce: mean
      monitor: {metric: loss}
parallel:
  threads: 1
  shards: 2
# Written by nncli: b9d244bee1737cd9
