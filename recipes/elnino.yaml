# Forecast next month's sea temperature from the last two years, by a GRU and a linear shortcut.
# `naive_mse` is the squared error of "as in that month last year", and `mse` the model's, both
# in standard deviations.
# Data: Nino 1+2 temperatures of the US National Weather Service, public domain; see data/README.md.
data:
  train: data/elnino.csv
  order: month
  season: 12
  split: {valid: 0.15, test: 0.15}
  fields:
    past: {type: number, column: temperature, window: 24, normalize: standard}
    next: {type: number, column: temperature, offset: 24, like: past}
model:
  rnn: {type: gru, from: "past[:, None]", units: 16}
  change: {type: dense, from: "concat(rnn.last, past)", units: 1}
  forecast: past[-1] + change[0]
outputs: {next: forecast}
metrics:
  mse: (forecast - next)**2
  naive_mse: (past[-12] - next)**2
train:
  epochs: 60
  optimizer: {type: adam, lr: 1e-2}
  schedule: {type: cosine}
