# Which of 77 intents a bank's customer has, by a small transformer.
# Data: Banking77, by Casanueva, Temcinas, Gerz, Henderson and Vulic (PolyAI), CC BY 4.0.
# It is downloaded once (1 MB). For a local copy, add --set data.train=FILE --set data.test=FILE.
include: [nncli:blocks/transformer, nncli:optimizers/adamw-cosine]
vars:
  upstream: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data
  width: 96
data:
  train:
    url: $upstream/train.csv
    sha256: b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b
  test:
    url: $upstream/test.csv
    sha256: d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d
  split: {valid: 0.05}
  fields:
    text: {type: tokens, length: 32}
    category: {type: category}
model:
  embed: {type: embedding, units: $width, init: {type: normal, std: 0.05}}
  thinned: {type: dropout, rate: 0.3}
  encoder: {type: encoder_block, from: [thinned, text.length], width: $width, dropout: 0.2}
  norm: {type: layer_norm}
  average: (text > 0) @ norm / maximum(text.length, 1)
  logits: {type: dense, units: $category.classes}
outputs: {category: logits}
loss: cross_entropy(logits, category, smoothing=0.1)
train:
  epochs: 10
  batch: 32
  optimizer: {lr: 3e-3}
  monitor: category.accuracy
