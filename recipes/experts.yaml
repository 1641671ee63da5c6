# A mixture of four experts, of which each digit visits one. The gate learns through the weight
# that it gives its choice, and `balance`, which is 1 for an even load, keeps all experts in use.
# Data: UCI handwritten digits, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    x: {type: features}
    digit: {type: category}
blocks:
  expert:
    body:
      hidden: {type: dense, units: 64, activation: relu}
      out: {type: dense, units: $digit.classes}
model:
  gate: {type: dense, units: 4, activation: softmax}
  choice: argmax(gate)
  route:
    type: switch
    from: x
    cases:
      a: {when: choice == 0, body: {net: {type: expert}}}
      b: {when: choice == 1, body: {net: {type: expert}}}
      c: {when: choice == 2, body: {net: {type: expert}}}
      d: {body: {net: {type: expert}}}
  logits: route * gate[choice]
  sent: one_hot(choice, 4)
outputs: {digit: logits}
loss: target_loss + 0.1 * 4 * mean_rows(sent) @ mean_rows(gate)
metrics:
  balance: 4 * mean_rows(sent) @ mean_rows(gate)
  least_load: min(mean_rows(sent))
train:
  epochs: 30
  batch: 64
  optimizer: {type: adam, lr: 3e-3}
