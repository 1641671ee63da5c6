# The U-Net of Ronneberger, Fischer and Brox (2015), with padding and batch normalisation.
blocks:
  double_conv:                    # [H, W, C] to [H, W, filters]
    args: {filters: 16}
    body:
      conv1: {type: conv, filters: $filters, kernel: 3, padding: 1, bias: false}
      bn1: {type: batch_norm, activation: relu}
      conv2: {type: conv, filters: $filters, kernel: 3, padding: 1, bias: false}
      bn2: {type: batch_norm, activation: relu}

  unet_down:                      # [H, W, C] to [H / 2, W / 2, filters]
    args: {filters: 32}
    body:
      pool: {type: max_pool, size: 2}
      convs: {type: double_conv, filters: $filters}

  unet_up:                        # [H / 2, W / 2, C] and the skip [H, W, D] to [H, W, filters]
    inputs: [coarse, skip]
    args: {filters: 16}
    body:
      up: {type: conv_transpose, from: coarse, filters: $filters, kernel: 2, stride: 2}
      convs: {type: double_conv, from: "concat(skip, up)", filters: $filters}

  unet:                           # [H, W, C] to [H, W, filters], where 8 divides H and W
    args: {filters: 16}
    body:
      stem: {type: double_conv, filters: $filters}
      down1: {type: unet_down, filters: 2 * $filters}
      down2: {type: unet_down, filters: 4 * $filters}
      down3: {type: unet_down, filters: 8 * $filters}
      up3: {type: unet_up, from: [down3, down2], filters: 4 * $filters}
      up2: {type: unet_up, from: [up3, down1], filters: 2 * $filters}
      up1: {type: unet_up, from: [up2, stem], filters: $filters}
