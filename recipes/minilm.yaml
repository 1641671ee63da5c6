# Which of 77 intents a bank's customer has, by fine-tuning the sentence model MiniLM.
# `nncli init --model` drafts this for any table of texts. It needs the `hub` extra.
# Data: Banking77, by Casanueva, Temcinas, Gerz, Henderson and Vulic (PolyAI), CC BY 4.0.
# It is downloaded once (1 MB). For a local copy, add --set data.train=FILE --set data.test=FILE.
# Weights: all-MiniLM-L6-v2, by the Sentence Transformers project, Apache 2.0 (91 MB).
vars:
  base: hf://sentence-transformers/all-MiniLM-L6-v2
  upstream: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data
data:
  train:
    url: $upstream/train.csv
    sha256: b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b
  test:
    url: $upstream/test.csv
    sha256: d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d
  split: {valid: 0.04}
  fields:
    text: {type: tokens, tokenizer: $base}
    category: {type: category}
model:
  encoder: {type: pretrained, source: $base}
  scaled: encoder.pooled * 11    # to a spread of 10, which `weight_decay` suits
  head: {type: dense, units: $category.classes, init: zeros}
outputs: {category: head}
loss: cross_entropy(head, category, smoothing=0.1)
train:
  stages:
    head:
      freeze: [encoder]    # a logistic regression on outputs that are computed once
      steps: 100
      batch: all
      optimizer: {type: lbfgs, weight_decay: 0.00035}
      decay_scale: {head.bias: 0}
      evaluate_every: 25
      keep: last
    whole:
      freeze: [type=embedding]
      epochs: 4
      batch: 32
      optimizer: {type: adamw, lr: 0.0001}
      lr_scale: {head: 10}
      schedule: {type: linear, warmup: 120}
      clip: 1
      monitor: category.accuracy
      evaluate_at_start: true    # so the result is never worse than the head alone
