# Qwen3 normalises each head of the queries and the keys, and has a head size of its own.
families:
  qwen3:
    extends: qwen2
    config:
      head_dim: 128
      attention_bias: false
      output_bias: {from: attention_bias, default: false}

    blocks:
      self_attention:
        inputs: [x, length]
        body:
          q_proj: {type: dense, units: $num_attention_heads * $head_dim, bias: $attention_bias}
          k_proj: {type: dense, from: x, units: $num_key_value_heads * $head_dim, bias: $attention_bias}
          v_proj: {type: dense, from: x, units: $num_key_value_heads * $head_dim, bias: $attention_bias}
          q_norm: {type: rms_norm, from: "reshape(q_proj, [-1, $num_attention_heads, $head_dim])", eps: $rms_norm_eps}
          k_norm: {type: rms_norm, from: "reshape(k_proj, [-1, $num_key_value_heads, $head_dim])", eps: $rms_norm_eps}
          mixed:
            type: attention
            from:
              - reshape(q_norm, [-1, $num_attention_heads * $head_dim])
              - reshape(k_norm, [-1, $num_key_value_heads * $head_dim])
              - v_proj
            heads: $num_attention_heads
            rotary: $rotary
            causal: true
            lengths: length
          o_proj: {type: dense, units: $hidden_size, bias: $output_bias}
