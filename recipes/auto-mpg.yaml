# Regression: a car's fuel economy, in miles a gallon.
# Data: UCI Auto MPG, by Quinlan, CC BY 4.0; see data/README.md.
data:
  train: data/auto_mpg.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    x: {type: features, exclude: [name], categories: [origin]}
    mpg: {type: number, normalize: standard}
model:
  hidden: {type: dense, units: 32, activation: silu, repeat: 2}
  estimate: {type: dense, units: 1}
outputs: {mpg: estimate}
train:
  epochs: 200
  optimizer: {type: adamw, lr: 5e-3}
  patience: 30
