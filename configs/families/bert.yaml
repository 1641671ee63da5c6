# BERT, and sentence models such as MiniLM. A norm follows each residual sum.
families:
  bert:
    config:
      vocab_size: 30522
      hidden_size: 768
      num_hidden_layers: 12
      num_attention_heads: 12
      intermediate_size: 3072
      max_position_embeddings: 512
      type_vocab_size: 2
      layer_norm_eps: 1e-12
      hidden_dropout_prob: 0.1
      hidden_act:
        default: gelu
        choices: {gelu: gelu, gelu_new: gelu_tanh, gelu_pytorch_tanh: gelu_tanh, relu: relu, silu: silu}
      position_embedding_type: {default: absolute, choices: [absolute]}
      is_decoder: {default: false, choices: [false]}
      add_cross_attention: {default: false, choices: [false]}
    dropouts: [hidden_dropout_prob]
    vocabulary: $vocab_size
    max_length: {max_position_embeddings: $max_position_embeddings}
    prefixes: [bert]
    rename: {LayerNorm.gamma: LayerNorm.weight, LayerNorm.beta: LayerNorm.bias}

    blocks:
      embeddings:
        args: {first_position: 0}
        inputs: [ids, positions, segments]
        body:
          word_embeddings: {type: embedding, count: $vocab_size, units: $hidden_size}
          token_type_embeddings: {type: embedding, from: segments, count: $type_vocab_size, units: $hidden_size}
          position_embeddings:
            type: embedding
            from: positions + $first_position
            count: $max_position_embeddings
            units: $hidden_size
          LayerNorm:
            type: layer_norm
            from: word_embeddings + token_type_embeddings + position_embeddings
            eps: $layer_norm_eps
          dropout: {type: dropout, rate: $hidden_dropout_prob}

      add_and_norm:
        inputs: [x, residual]
        body:
          dense: {type: dense, units: $hidden_size}
          dropout: {type: dropout, rate: $hidden_dropout_prob}
          LayerNorm: {type: layer_norm, from: dropout + residual, eps: $layer_norm_eps}

      layer:
        inputs: [x, length]
        body:
          attention:
            type: block
            body:
              self:
                type: block
                body:
                  query: {type: dense, units: $hidden_size}
                  key: {type: dense, from: x, units: $hidden_size}
                  value: {type: dense, from: x, units: $hidden_size}
                  mixed: {type: attention, from: [query, key, value], heads: $num_attention_heads, lengths: length}
              output: {type: add_and_norm, from: [self, x]}
          intermediate:
            type: block
            body:
              dense: {type: dense, units: $intermediate_size, activation: $hidden_act}
          output: {type: add_and_norm, from: [intermediate, attention]}

    body:
      embeddings: {type: embeddings, from: [input, positions, segments]}
      encoder:
        type: block
        body:
          layer: {type: layer, from: [input, length], repeat: $num_hidden_layers}
