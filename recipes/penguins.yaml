# A penguin's species from its measurements. The table has blanks and text columns, as published.
# Data: Palmer penguins, by Horst, Hill and Gorman, CC0; see data/README.md.
data:
  train: data/penguins.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    x: {type: features, exclude: [year]}
    species: {type: category}
model:
  hidden: {type: dense, units: 32, activation: relu}
  logits: {type: dense, units: $species.classes}
outputs: {species: logits}
train: {epochs: 40, batch: 32, optimizer: {type: adam, lr: 3e-3}}
