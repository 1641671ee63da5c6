# Ten kinds of clothing from 28x28 images, by a plain network.
# Data: Fashion-MNIST, by Xiao, Rasul and Vollgraf (Zalando Research), MIT licence.
# It is downloaded once (30 MB). For a local copy, add --set data.train.image=FILE, and so on.
vars:
  upstream: https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
data:
  train:
    image:
      url: $upstream/train-images-idx3-ubyte.gz
      sha256: 3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84
    label:
      url: $upstream/train-labels-idx1-ubyte.gz
      sha256: a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845
  test:
    image:
      url: $upstream/t10k-images-idx3-ubyte.gz
      sha256: 346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073
    label:
      url: $upstream/t10k-labels-idx1-ubyte.gz
      sha256: 67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5
  split: {valid: 0.05}
  fields:
    image: {type: image, size: 28, channels: 1}
    label: {type: category, classes: 10}
model:
  pixels: (flatten(image) - 0.29) / 0.35
  wide: {type: dense, units: 512, activation: relu}
  thinned: {type: dropout, rate: 0.2}
  narrow: {type: dense, units: 256, activation: relu}
  logits: {type: dense, units: $label.classes}
outputs: {label: logits}
train:
  epochs: 20
  batch: 128
  optimizer: {type: adamw, lr: 1.5e-3, weight_decay: 0.05}
  schedule: one_cycle
  monitor: label.accuracy
