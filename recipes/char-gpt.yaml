# A small GPT that writes plays, a character at a time. Its validation loss, on the last 10% of
# the text, ends near 1.64 with the default seed. After training:
#   nncli generate RUN --prompt "ROMEO:" --steps 500
# Data: tiny Shakespeare, public-domain plays as collected by Andrej Karpathy for char-rnn.
# It is downloaded once (1 MB). For a local copy, add --set data.train=FILE.
include: nncli:blocks/transformer
vars: {width: 128, context: 64}
data:
  train:
    url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
    sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: {valid: 0.1, by: order}
  fields:
    text: {type: category, column: char, window: $context}
    next: {type: category, column: char, window: $context, offset: 1}
model:
  # Both start equally large, or the characters would drown their positions.
  embed: {type: embedding, units: $width, init: {type: normal, std: 0.1}}
  position: {type: param, shape: [$context, $width], init: {type: normal, std: 0.1}}
  stack: {type: causal_block, from: embed + position, width: $width, heads: 4, repeat: 4}
  norm: {type: layer_norm}
  logits: {type: dense, units: $next.classes}
outputs: {next: logits}
train:
  steps: 1200
  batch: 16
  optimizer:
    type: muon
    lr: 0.015
    momentum: 0.9
    weight_decay: 0.05
    exclude: [logits]
    adamw: {lr: 6e-3, betas: [0.9, 0.99], weight_decay: 0.1}
  schedule: {type: linear, warmup: 50}
  decay_scale: {"*bias": 0, type=layer_norm: 0}
  clip: 1
  evaluate_every: 600
