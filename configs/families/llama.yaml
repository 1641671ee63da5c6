# Llama, and models such as SmolLM2: rotary positions, grouped heads and a gated MLP.
families:
  llama:
    config:
      vocab_size: 32000
      hidden_size: 4096
      intermediate_size: 11008
      num_hidden_layers: 32
      num_attention_heads: 32
      num_key_value_heads: $num_attention_heads
      head_dim: $hidden_size // $num_attention_heads
      max_position_embeddings: 2048
      rms_norm_eps: 1e-6
      attention_bias: false
      output_bias: {from: attention_bias, default: false}
      mlp_bias: false
      hidden_act:
        default: silu
        choices: {gelu: gelu, gelu_new: gelu_tanh, gelu_pytorch_tanh: gelu_tanh, relu: relu, silu: silu}
      head_weight:
        from: tie_word_embeddings
        default: false
        choices: {true: embed_tokens.weight, false: null}
      is_causal: {default: true, choices: [true]}

      rope_theta: {from: [rope_scaling.rope_theta, rope_parameters.rope_theta, rope_theta], default: 10000}
      factor: {from: [rope_scaling.factor, rope_parameters.factor]}
      low_freq_factor: {from: [rope_scaling.low_freq_factor, rope_parameters.low_freq_factor]}
      high_freq_factor: {from: [rope_scaling.high_freq_factor, rope_parameters.high_freq_factor]}
      original_length:
        from: [rope_scaling.original_max_position_embeddings, rope_parameters.original_max_position_embeddings]
        default: $max_position_embeddings
      rotary:
        from: [rope_scaling.rope_type, rope_scaling.type, rope_parameters.rope_type, rope_parameters.type]
        default: default
        choices:
          default: {base: $rope_theta}
          linear: {base: $rope_theta, factor: $factor}
          llama3:
            base: $rope_theta
            factor: $factor
            ramp: [$original_length / $high_freq_factor, $original_length / $low_freq_factor]
      partial_rotary_factor:
        from: [rope_scaling.partial_rotary_factor, rope_parameters.partial_rotary_factor, partial_rotary_factor]
        default: 1
        choices: [1, 1.0]
      rope_interleaved: {default: false, choices: [false]}
    vocabulary: $vocab_size
    max_length: {max_position_embeddings: $max_position_embeddings}
    prefixes: [model]

    blocks:
      self_attention:
        inputs: [x, length]
        body:
          q_proj: {type: dense, units: $num_attention_heads * $head_dim, bias: $attention_bias}
          k_proj: {type: dense, from: x, units: $num_key_value_heads * $head_dim, bias: $attention_bias}
          v_proj: {type: dense, from: x, units: $num_key_value_heads * $head_dim, bias: $attention_bias}
          mixed:
            type: attention
            from: [q_proj, k_proj, v_proj]
            heads: $num_attention_heads
            rotary: $rotary
            causal: true
            lengths: length
          o_proj: {type: dense, units: $hidden_size, bias: $output_bias}

      layer:
        inputs: [x, length]
        body:
          input_layernorm: {type: rms_norm, eps: $rms_norm_eps}
          self_attn: {type: self_attention, from: [input_layernorm, length]}
          attended: x + self_attn
          post_attention_layernorm: {type: rms_norm, eps: $rms_norm_eps}
          mlp:
            type: block
            body:
              gate_proj: {type: dense, units: $intermediate_size, bias: $mlp_bias, activation: $hidden_act}
              up_proj: {type: dense, from: input, units: $intermediate_size, bias: $mlp_bias}
              down_proj: {type: dense, from: gate_proj * up_proj, units: $hidden_size, bias: $mlp_bias}
          out: attended + mlp

    body:
      embed_tokens: {type: embedding, count: $vocab_size, units: $hidden_size}
      layers: {type: layer, from: [embed_tokens, length], repeat: $num_hidden_layers}
      norm: {type: rms_norm, eps: $rms_norm_eps}
      lm_head: {type: dense, units: $vocab_size, bias: false, weight: $head_weight}
    states: norm
    logits: lm_head
    pooling: last
