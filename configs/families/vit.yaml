# The vision transformer. Its positions are resized to the picture's grid of patches.
families:
  vit:
    config:
      hidden_size: 768
      num_hidden_layers: 12
      num_attention_heads: 12
      intermediate_size: 3072
      image_size: 224
      patch_size: 16
      num_channels: 3
      qkv_bias: true
      layer_norm_eps: 1e-12
      hidden_dropout_prob: 0
      hidden_act:
        default: gelu
        choices: {gelu: gelu, gelu_new: gelu_tanh, gelu_pytorch_tanh: gelu_tanh, relu: relu, silu: silu}
      grid: {from: [], default: $image_size // $patch_size}
    dropouts: [hidden_dropout_prob]
    channels: $num_channels
    prefixes: [vit]
    classifier: {task: ImageClassification}
    modules:
      encoder.layer: layers
      attention.query: q_proj
      attention.key: k_proj
      attention.value: v_proj
      attention.output.dense: attention.o_proj
      intermediate.dense: mlp.fc1
      output.dense: mlp.fc2

    blocks:
      embeddings:
        body:
          patch_embeddings:
            type: block
            body:
              projection: {type: conv, filters: $hidden_size, kernel: $patch_size, stride: $patch_size}
          cls_token: {type: param, shape: [1, 1, $hidden_size]}
          position_embeddings: {type: param, shape: [1, 1 + $grid * $grid, $hidden_size]}
          resized:
            type: interpolate
            from: reshape(position_embeddings[0, 1:], [$grid, $grid, $hidden_size])
            size: [$height // $patch_size, $width // $patch_size]
          patches: reshape(patch_embeddings + resized, [-1, $hidden_size])
          tokens: concat(cls_token[0] + position_embeddings[0, :1], patches, axis=0)
          dropout: {type: dropout, rate: $hidden_dropout_prob}

      projection:
        body:
          dense: {type: dense, units: $hidden_size}
          dropout: {type: dropout, rate: $hidden_dropout_prob}

      self_attention:
        body:
          attention:
            type: block
            body:
              query: {type: dense, units: $hidden_size, bias: $qkv_bias}
              key: {type: dense, from: input, units: $hidden_size, bias: $qkv_bias}
              value: {type: dense, from: input, units: $hidden_size, bias: $qkv_bias}
              mixed: {type: attention, from: [query, key, value], heads: $num_attention_heads}
          output: {type: projection}

      layer:
        body:
          layernorm_before: {type: layer_norm, eps: $layer_norm_eps}
          attention: {type: self_attention}
          attended: input + attention
          layernorm_after: {type: layer_norm, eps: $layer_norm_eps}
          intermediate:
            type: block
            body:
              dense: {type: dense, units: $intermediate_size, activation: $hidden_act}
          output: {type: projection}
          out: attended + output

    body:
      embeddings: {type: embeddings}
      encoder:
        type: block
        body:
          layer: {type: layer, repeat: $num_hidden_layers}
      layernorm: {type: layer_norm, eps: $layer_norm_eps}
