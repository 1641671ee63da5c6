# Qwen2 is Llama with biases on the queries, keys and values.
families:
  qwen2:
    extends: llama
    config:
      vocab_size: 151936
      intermediate_size: 22016
      num_key_value_heads: 32
      max_position_embeddings: 32768
      attention_bias: {from: [], default: true}
      output_bias: {from: [], default: false}
      mlp_bias: {from: [], default: false}
      sliding_window: 4096
      window:
        from: use_sliding_window
        default: false
        choices: {true: $sliding_window, false: null}
    max_length:                   # a window changes nothing in a text that fits into it
      max_position_embeddings: $max_position_embeddings
      sliding_window: $window
