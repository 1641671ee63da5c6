# Residual blocks. Those for images are named as in torchvision and timm, whose weights load.
blocks:
  residual_dense:                 # [..., width] to the same
    args: {width: 64, activation: relu}
    body:
      inner: {type: dense, units: $width, activation: $activation}
      outer: {type: dense, units: $width}
      out: input + outer

  basic_block:                    # [H, W, filters] to the same
    args: {filters: 64}
    body:
      conv1: {type: conv, filters: $filters, kernel: 3, padding: 1, bias: false}
      bn1: {type: batch_norm, activation: relu}
      conv2: {type: conv, filters: $filters, kernel: 3, padding: 1, bias: false}
      bn2: {type: batch_norm}
      out: relu(input + bn2)

  downsampling_block:             # [H, W, C] to [H / stride, W / stride, filters]
    args: {filters: 128, stride: 2}
    body:
      conv1: {type: conv, filters: $filters, kernel: 3, stride: $stride, padding: 1, bias: false}
      bn1: {type: batch_norm, activation: relu}
      conv2: {type: conv, filters: $filters, kernel: 3, padding: 1, bias: false}
      bn2: {type: batch_norm}
      downsample:
        type: block
        from: input
        body:
          0: {type: conv, filters: $filters, kernel: 1, stride: $stride, bias: false}
          1: {type: batch_norm}
      out: relu(downsample + bn2)

  resnet_stage:                   # as `layer2` to `layer4` of ResNet-18
    args: {filters: 128}
    body:
      0: {type: downsampling_block, filters: $filters}
      1: {type: basic_block, filters: $filters}
