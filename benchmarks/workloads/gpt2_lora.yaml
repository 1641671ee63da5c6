# `gpt2` with only adapters to train, on the two dense layers of each block.
include: gpt2.yaml
lora: {targets: [stack], rank: 8, alpha: 16}
train: {freeze: [embed, position, type=attention, type=layer_norm]}
