# Each digit refines its state until it settles, then goes to one of two experts:
# the larger one if it took long. `pondered` reports the mean number of steps.
# Data: UCI handwritten digits, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    x: {type: features}
    digit: {type: category}
model:
  start: {type: dense, units: 32, activation: tanh}
  refine:
    type: loop
    steps: 20
    until: max(abs(z_new - z)) < 1e-2
    state:
      z: {init: start, next: z_new}
    body:
      push: {type: dense, from: z, units: 32}
      z_new: tanh(start + 0.5 * push)
  logits:
    type: switch
    from: refine.z
    cases:
      hard:
        when: refine.steps > 4
        body:
          hidden: {type: dense, units: 64, activation: relu}
          out: {type: dense, units: $digit.classes}
      easy:
        body:
          out: {type: dense, units: $digit.classes}
outputs: {digit: logits}
metrics: {pondered: refine.steps, hard: refine.steps > 4}
train:
  epochs: 20
  optimizer: {type: adam, lr: 3e-3}
