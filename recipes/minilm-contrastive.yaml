# Sentence embeddings in which queries of one intent lie together. MiniLM and a residual head learn
# from the soft nearest-neighbour loss (Frosst et al., 2019), and from a proxy for each intent.
# `predict` gives the vectors. It needs the `hub` extra.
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
  scores: where($other, all_rows(vector) @ vector / $temperature, -1000)
  neighbour_loss: (sum($alike) > 0) * (logsumexp($scores) - logsumexp(where($alike, $scores, -1000)))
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
  scaled: encoder.pooled * sqrt(384)
  thinned: {type: dropout, rate: 0.3}
  hidden: {type: dense, units: 768, activation: gelu}
  shift: {type: dense, units: 384, init: zeros}             # so training starts from MiniLM's vectors
  moved: thinned + shift
  vector: moved / norm(moved)
  proxies: {type: param, shape: [$category.classes, 384], init: {type: normal, std: 0.05}}
  cosines: proxies @ vector / norm(proxies, axis=1)         # to a learned vector for each intent
outputs: {embedding: vector}
loss: $neighbour_loss + cross_entropy(cosines / $temperature, category, smoothing=0.1)
train:
  optimizer: adamw
  keep: last
  stages:
    head: {freeze: [encoder], epochs: 10, batch: 256, optimizer: {lr: 0.003}, schedule: linear}
    all:
      freeze: [encoder.embeddings]
      epochs: 3
      batch: 48
      optimizer: {lr: 0.0001}
      schedule: {type: linear, warmup: 40}
      clip: 1
