# Transformer blocks on [T, width], with the norms first. Tensors are named as in
# torch.nn.TransformerEncoderLayer(norm_first=True), whose weights load.
blocks:
  encoder_block:                  # from: [sequence, its length]
    args: {width: 128, heads: 4, dropout: 0}
    inputs: [x, length]
    body:
      norm1: {type: layer_norm}
      self_attn: {type: attention, heads: $heads, lengths: length}
      dropout1: {type: dropout, rate: $dropout}
      mixed: x + dropout1
      norm2: {type: layer_norm}
      linear1: {type: dense, units: 4 * $width, activation: gelu}
      linear2: {type: dense, units: $width}
      dropout2: {type: dropout, rate: $dropout}
      out: mixed + dropout2

  causal_block:                   # a position sees only those up to itself, as in GPT
    args: {width: 128, heads: 4, dropout: 0}
    body:
      norm1: {type: layer_norm}
      self_attn: {type: attention, heads: $heads, causal: true}
      dropout1: {type: dropout, rate: $dropout}
      mixed: input + dropout1
      norm2: {type: layer_norm}
      linear1: {type: dense, units: 4 * $width, activation: gelu}
      linear2: {type: dense, units: $width}
      dropout2: {type: dropout, rate: $dropout}
      out: mixed + dropout2
