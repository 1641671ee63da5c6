data:
  train: rows.jsonl
  split: {valid: 0.25}
  fields:
    table: {type: features, columns: [age, colour, day]}
    signal: {type: number, normalize: minmax}
    text: {type: tokens, length: 4}
    picture: {type: image}
    kind: {type: category}
    price: {type: number, normalize: standard}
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
      mix: {type: dense, from: "concat(word, h)", units: 3, activation: tanh}
  edges: {type: conv, from: picture, filters: 2, kernel: 2, activation: tanh}
  hidden: {type: normed, from: "concat(table, parts, reader.h, reshape(edges, [-1]))", width: 6}
  drop: {type: dropout, rate: 0.1}
  logits: {type: dense, units: $kind.classes}
  amount: {type: dense, from: hidden, units: 1}
outputs: {kind: logits, price: "amount[0]"}
train:
  batch: 8
  stages:
    head: {epochs: 2, freeze: [words], optimizer: {type: sgd, lr: 0.1, momentum: 0.9}}
    whole: {epochs: 4, optimizer: {type: adamw, lr: 0.02}, schedule: cosine}
engine: numpy
parallel: {backend: none, shards: 2, threads: 1}
