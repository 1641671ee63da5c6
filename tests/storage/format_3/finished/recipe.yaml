version: 1
seed: 0
dtype: float32
engine: numpy
data:
  train: /tmp/format_3/rows.jsonl
  split: {valid: 0.25, test: 0.0}
  fields:
    ids: {type: number, offset: 0, pad: false, normalize: none, log: false}
    kind:
      type: category
      offset: 0
      pad: false
      balance: false
      unknown: false
      blank: false
  allow_leaks: false
  stride: 1
  blanks: error
  encoding: utf-8
model:
  net:
    type: pretrained
    source: /tmp/format_3/base
    from: ids
    dropout: 0
    config:
      family: gpt2
      values: {vocab_size: 13, n_embd: 6, n_layer: 2, n_head: 2, n_positions: 9}
  logits: {type: dense, from: net.pooled, units: $kind.classes}
outputs:
  kind: logits
lora:
  targets: ['*.c_attn']
  rank: 2
  alpha: 16
  dropout: 0
train:
  epochs: 2
  batch: 6
  shuffle: true
  last_batch: keep
  optimizer:
    type: adam
    lr: 0.05
    weight_decay: 0.0
    betas: [0.9, 0.999]
    eps: 1.0e-08
    amsgrad: false
  schedule: {type: constant, warmup: 0}
  freeze: [logits.bias]
  reduce: mean
  evaluate_every: 2
  evaluate_at_start: false
  monitor: {metric: loss}
parallel:
  threads: 1
  shards: 1
families:
  gpt2:
    config:
      vocab_size: 50257
      n_embd: 768
      n_layer: 12
      n_head: 12
      n_inner: 4 * $n_embd
      n_positions: 1024
      layer_norm_epsilon: 1.0e-05
      embd_pdrop: 0.1
      resid_pdrop: 0.1
      activation_function:
        default: gelu_new
        choices:
          gelu: gelu
          gelu_new: gelu_tanh
          gelu_pytorch_tanh: gelu_tanh
          relu: relu
          silu: silu
      head_weight:
        from: tie_word_embeddings
        default: true
        choices: {'true': wte.weight, 'false': null}
      scale_attn_weights:
        default: true
        choices: [true]
      scale_attn_by_inverse_layer_idx:
        default: false
        choices: [false]
      add_cross_attention:
        default: false
        choices: [false]
      is_causal:
        default: true
        choices: [true]
    dropouts: [embd_pdrop, resid_pdrop]
    vocabulary: $vocab_size
    max_length: {n_positions: $n_positions}
    prefixes: [transformer]
    transposed: ['*.c_attn.weight', '*.c_proj.weight', '*.c_fc.weight']
    blocks:
      layer:
        inputs: [x, length]
        body:
          ln_1: {type: layer_norm, eps: $layer_norm_epsilon}
          attn:
            type: block
            body:
              c_attn: {type: dense, units: 3 * $n_embd}
              mixed:
                type: attention
                from: ['c_attn[:, :$n_embd]', 'c_attn[:, $n_embd:2 * $n_embd]', 'c_attn[:, 2 * $n_embd:]']
                heads: $n_head
                causal: true
                lengths: length
              c_proj: {type: dense, units: $n_embd}
              resid_dropout: {type: dropout, rate: $resid_pdrop}
          attended: x + attn
          ln_2: {type: layer_norm, eps: $layer_norm_epsilon}
          mlp:
            type: block
            body:
              c_fc: {type: dense, units: $n_inner, activation: $activation_function}
              c_proj: {type: dense, units: $n_embd}
              dropout: {type: dropout, rate: $resid_pdrop}
          out: attended + mlp
    body:
      wte: {type: embedding, count: $vocab_size, units: $n_embd}
      wpe: {type: embedding, from: positions, count: $n_positions, units: $n_embd}
      drop: {type: dropout, from: wte + wpe, rate: $embd_pdrop}
      h:
        type: layer
        from: [drop, length]
        repeat: $n_layer
      ln_f: {type: layer_norm, eps: $layer_norm_epsilon}
      lm_head: {type: dense, units: $vocab_size, bias: false, weight: $head_weight}
    states: ln_f
    logits: lm_head
    pooling: last
# Written by nncli: 02dd424bc09927e4
