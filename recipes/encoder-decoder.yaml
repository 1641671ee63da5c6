# Forecast six months of sea temperature. An encoder reads two years. A decoder learns from the
# true months (teacher forcing), and then runs freely on its own forecasts.
# `naive_mse` is the squared error of "as in that month last year", in the units of `mse`.
# Data: Nino 1+2 temperatures of the US National Weather Service, public domain; see data/README.md.
vars: {horizon: 6}
data:
  train: data/elnino.csv
  order: month
  split: {valid: 0.15, test: 0.15}
  evaluate_stride: 1
  fields:
    past: {type: number, column: temperature, window: 24, normalize: standard}
    future: {type: number, column: temperature, window: $horizon, offset: 24, like: past}
model:
  encoder: {type: gru, from: "past[:, None]", units: 16}
  last_year: past[12:12 + $horizon]
  taught:
    type: loop
    over:
      previous: concat(past[-1:], future[:-1])
      year_ago: last_year
    state:
      h: {init: encoder.last, next: h_new}
    body:
      h_new: {type: dense, from: "concat(h, [previous, year_ago])", units: 16, activation: tanh}
      change: {type: dense, units: 1}
      month: previous + change[0]
  free:
    use: taught
    state:
      previous: {init: "past[-1]", next: month}
outputs: {future: free}
metrics:
  mse: (free - future)**2
  naive_mse: (last_year - future)**2
train:
  optimizer: {type: adam, lr: 1e-2}
  schedule: {type: cosine}
  stages:
    forced: {epochs: 40, loss: (taught - future)**2}
    running: {epochs: 30, optimizer: {lr: 3e-3}}
