# A narrow decoder on 2,048 tokens.
vars: {width: 128}
data:
  train: long.npz
  fields:
    x: {type: category, classes: 65}
    y: {type: category, classes: 65}
blocks:
  decoder:
    body:
      norm1: {type: layer_norm}
      attend: {type: attention, heads: 4, causal: true}
      mixed: input + attend
      norm2: {type: layer_norm}
      up: {type: dense, units: 4 * $width, activation: gelu_tanh}
      down: {type: dense, units: $width}
      out: mixed + down
model:
  embed: {type: embedding, units: $width, init: {type: normal, std: 0.02}}
  position: {type: param, shape: [$x.size, $width], init: {type: normal, std: 0.02}}
  stack: {type: decoder, from: embed + position, repeat: 4}
  norm: {type: layer_norm}
  logits: norm @ transpose(embed.weight)
outputs: {y: logits}
train: {steps: 10, batch: 2, optimizer: {type: adam, lr: 1e-3}}
