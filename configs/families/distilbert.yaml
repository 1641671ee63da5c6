# DistilBERT is BERT without token types, under other names. Its config.json has no epsilon.
families:
  distilbert:
    config:
      vocab_size: 30522
      dim: 768
      n_layers: 6
      n_heads: 12
      hidden_dim: 3072
      max_position_embeddings: 512
      dropout: 0.1
      activation:
        default: gelu
        choices: {gelu: gelu, gelu_new: gelu_tanh, relu: relu, silu: silu}
    dropouts: [dropout]
    vocabulary: $vocab_size
    max_length: {max_position_embeddings: $max_position_embeddings}
    prefixes: [distilbert]

    blocks:
      layer:
        inputs: [x, length]
        body:
          attention:
            type: block
            body:
              q_lin: {type: dense, units: $dim}
              k_lin: {type: dense, from: x, units: $dim}
              v_lin: {type: dense, from: x, units: $dim}
              mixed: {type: attention, from: [q_lin, k_lin, v_lin], heads: $n_heads, lengths: length}
              out_lin: {type: dense, units: $dim}
          sa_layer_norm: {type: layer_norm, from: attention + x, eps: 1e-12}
          ffn:
            type: block
            body:
              lin1: {type: dense, units: $hidden_dim, activation: $activation}
              lin2: {type: dense, units: $dim}
              dropout: {type: dropout, rate: $dropout}
          output_layer_norm: {type: layer_norm, from: ffn + sa_layer_norm, eps: 1e-12}

    body:
      embeddings:
        type: block
        body:
          word_embeddings: {type: embedding, count: $vocab_size, units: $dim}
          position_embeddings: {type: embedding, from: positions, count: $max_position_embeddings, units: $dim}
          LayerNorm: {type: layer_norm, from: word_embeddings + position_embeddings, eps: 1e-12}
          dropout: {type: dropout, rate: $dropout}
      transformer:
        type: block
        body:
          layer: {type: layer, from: [input, length], repeat: $n_layers}
