# Distil a wide teacher into a student of 16 units. The teacher learns the digits, and the student
# then learns its probabilities on noisy images. The scores of `digit` are the student's.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
vars: {temperature: 2}
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    pixels: {type: features}
    digit: {type: category}
model:
  noisy: clip(pixels, -3, 3) + training * 0.5 * random_normal([$pixels.size])
  teacher:
    type: block
    body:
      wide: {type: dense, units: 256}
      norm: {type: batch_norm, activation: relu}
      thinned: {type: dropout, rate: 0.3}
      out: {type: dense, units: $digit.classes}
  student:
    type: block
    from: noisy
    body:
      narrow: {type: dense, units: 16, activation: relu}
      out: {type: dense, units: $digit.classes}
outputs: {digit: student}
metrics: {teacher_accuracy: argmax(teacher) == digit}
train:
  batch: 64
  optimizer: {type: adamw, lr: 1e-2}
  schedule: cosine
  keep: last
  stages:
    teach:
      epochs: 40
      loss: cross_entropy(teacher, digit, smoothing=0.1)
    distil:
      epochs: 100
      freeze: [teacher]
      evaluating: [teacher]       # or its dropout would stay on
      loss: -sum(softmax(teacher / $temperature) * log_softmax(student / $temperature))
