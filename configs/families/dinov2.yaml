# DINOv2 is a vision transformer with a learned scale on each branch.
families:
  dinov2:
    extends: vit
    config:
      patch_size: 14
      layer_norm_eps: 1e-6
      mlp_ratio: 4
      drop_path_rate: 0
      mlp:
        from: use_swiglu_ffn
        default: false
        choices: {false: plain_mlp, true: gated_mlp}
    dropouts: [hidden_dropout_prob, drop_path_rate]
    prefixes: [dinov2]
    classifier: {task: ImageClassification, vectors: 2}   # the second is the mean of the patches
    modules:
      attention.query: q_proj
      attention.key: k_proj
      attention.value: v_proj
      output.dense: o_proj
      weights_in: [gate_proj, up_proj]
      weights_out: down_proj

    blocks:
      plain_mlp:
        body:
          fc1: {type: dense, units: $hidden_size * $mlp_ratio // 1, activation: $hidden_act}
          fc2: {type: dense, units: $hidden_size}

      gated_mlp:
        args: {units: ($hidden_size * $mlp_ratio // 1 * 2 // 3 + 7) // 8 * 8}
        body:
          weights_in: {type: dense, units: 2 * $units}
          gated: silu(weights_in[:, :$units]) * weights_in[:, $units:]
          weights_out: {type: dense, units: $hidden_size}

      layer_scale:
        body:
          lambda1: {type: param, shape: $hidden_size, init: 1}
          drop_path: {type: dropout, from: 1.0, rate: $drop_path_rate}   # drops a row's whole branch
          scaled: input * (lambda1 * drop_path)

      layer:
        body:
          norm1: {type: layer_norm, eps: $layer_norm_eps}
          attention: {type: self_attention}
          layer_scale1: {type: layer_scale}
          attended: input + layer_scale1
          norm2: {type: layer_norm, eps: $layer_norm_eps}
          mlp: {type: $mlp}
          layer_scale2: {type: layer_scale}
          out: attended + layer_scale2
