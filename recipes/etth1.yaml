# Forecast the next 96 hours of a power transformer's seven readings, by one linear map for all.
# It follows the benchmark's usual protocol, so the loss on the test split is the MSE that papers give.
# Data: ETTh1 of the Electricity Transformer Dataset, by Zhou and others, CC BY-ND 4.0 (2.6 MB).
vars:
  window: 512                     # the best of 96, 192, 336, 512 and 720 on the validation rows
  horizon: 96
  readings: [HUFL, HULL, MUFL, MULL, LUFL, LULL, OT]
data:
  train:
    url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/ETTh1.csv
    sha256: f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066
  order: date
  split: {train: 8640, valid: 2880, test: 2880, look_back: true}
  evaluate_stride: 1
  season: 24
  fields:
    past: {type: number, columns: $readings, window: $window, normalize: standard}
    next: {type: number, columns: $readings, window: $horizon, offset: $window, like: past}
model:
  level: mean(past, axis=0)
  change: {type: ridge, from: transpose(past - level), target: transpose(next - level)}
  forecast: level + transpose(change)
outputs: {next: forecast}
