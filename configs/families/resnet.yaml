# ResNets of four stages, as `transformers` names them.
families:
  resnet:
    config:
      num_channels: 3
      embedding_size: 64
      filters0: {from: hidden_sizes.0, default: 256}
      filters1: {from: hidden_sizes.1, default: 512}
      filters2: {from: hidden_sizes.2, default: 1024}
      filters3: {from: hidden_sizes.3, default: 2048}
      depth0: {from: depths.0, default: 3}
      depth1: {from: depths.1, default: 4}
      depth2: {from: depths.2, default: 6}
      depth3: {from: depths.3, default: 3}
      fifth_stage: {from: depths.4, choices: [null]}
      layer_type: {default: bottleneck, choices: [basic, bottleneck]}
      hidden_act: {default: relu, choices: [relu]}
      downsample_in_bottleneck: {default: false, choices: [false]}
      first_stride:
        from: downsample_in_first_stage
        default: false
        choices: {false: 1, true: 2}
    channels: $num_channels
    prefixes: [resnet]
    classifier: {task: ImageClassification, name: classifier.1}

    blocks:
      unit:
        args: {filters: null, kernel: 1, stride: 1}
        body:
          convolution:
            type: conv
            filters: $filters
            kernel: $kernel
            stride: $stride
            padding: $kernel // 2
            bias: false
          normalization: {type: batch_norm}

      relu_unit:
        args: {filters: null, kernel: 1, stride: 1}
        body:
          convolution:
            type: conv
            filters: $filters
            kernel: $kernel
            stride: $stride
            padding: $kernel // 2
            bias: false
          normalization: {type: batch_norm, activation: relu}

      basic:
        args: {filters: null, stride: 1}
        body:
          0: {type: relu_unit, filters: $filters, kernel: 3, stride: $stride}
          1: {type: unit, filters: $filters, kernel: 3}

      bottleneck:
        args: {filters: null, stride: 1}
        body:
          0: {type: relu_unit, filters: $filters // 4}
          1: {type: relu_unit, filters: $filters // 4, kernel: 3, stride: $stride}
          2: {type: unit, filters: $filters}

      identity_layer:
        args: {filters: null}
        body:
          layer: {type: $layer_type, filters: $filters}
          out: relu(layer + input)

      shortcut_layer:
        args: {filters: null, stride: null}
        body:
          shortcut: {type: unit, filters: $filters, stride: $stride}
          layer: {type: $layer_type, from: input, filters: $filters, stride: $stride}
          out: relu(layer + shortcut)

      stage:
        args: {filters: null, depth: null, stride: 2, shortcuts: 1}
        body:
          layers:
            type: sequential
            nodes:
              - {type: shortcut_layer, filters: $filters, stride: $stride, repeat: $shortcuts}
              - {type: identity_layer, filters: $filters, repeat: $depth - $shortcuts}

    body:
      embedder:
        type: block
        body:
          embedder: {type: relu_unit, filters: $embedding_size, kernel: 7, stride: 2}
          pooler: {type: max_pool, size: 3, stride: 2, padding: 1}
      encoder:
        type: block
        body:
          stages:
            type: sequential
            nodes:
              - type: stage
                filters: $filters0
                depth: $depth0
                stride: $first_stride
                # It has a shortcut only if it changes the shape.
                shortcuts: minimum(1, abs($filters0 - $embedding_size) + $first_stride - 1)
              - {type: stage, filters: $filters1, depth: $depth1}
              - {type: stage, filters: $filters2, depth: $depth2}
              - {type: stage, filters: $filters3, depth: $depth3}
    pooling: mean
