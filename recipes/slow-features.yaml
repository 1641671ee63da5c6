# Slow feature analysis recovers the hidden force that drives a chaotic logistic map.
# Data: made by data/make_slow.py. The model never sees its column `true_force`.
dtype: float64
data:
  train: data/logistic-map.csv
  fields:
    x: {type: number, window: 10}
model:
  cubic: {type: expand, degree: 3}
  slow: {type: sfa, units: 1}
outputs: {force: slow}
