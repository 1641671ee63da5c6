# Sentence embeddings in which queries of one intent lie together, by supervised contrastive
# learning (Khosla et al., 2020). `predict` gives the vectors. It needs the `hub` extra.
# Data: Banking77, by Casanueva, Temcinas, Gerz, Henderson and Vulic (PolyAI), CC BY 4.0.
# It is downloaded once (1 MB). For a local copy, add --set data.train=FILE.
# Weights: all-MiniLM-L6-v2, by the Sentence Transformers project, Apache 2.0 (91 MB).
vars:
  base: hf://sentence-transformers/all-MiniLM-L6-v2
  upstream: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data
  temperature: 0.07
  # Each of these has an element for every row of the batch.
  other: all_rows(row_index) != row_index
  alike: $other and all_rows(category) == category
  scores: where($other, all_rows(encoder.pooled) @ encoder.pooled / $temperature, -1000)
data:
  train:
    url: $upstream/train.csv
    sha256: b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b
  split: {valid: 0.025}
  fields:
    text: {type: tokens, tokenizer: $base}
    category: {type: category}
model:
  encoder: {type: pretrained, source: $base, dropout: 0}    # `pooled` has length 1
outputs: {embedding: encoder.pooled}
loss:
  value: -log_softmax($scores)
  weight: $alike / maximum(sum($alike), 1)
train:
  freeze: [encoder.embeddings, "encoder.encoder.layer.[01]"]
  epochs: 3
  batch: 96
  optimizer: {type: adamw, lr: 0.0002}
  schedule: {type: linear, warmup: 25}
  clip: 1
  keep: last
