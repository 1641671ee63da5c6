# Solve u'' + u = 0, u(0) = 0, u'(0) = 1 from the equation alone. The answer is sin(t).
# Data: 64 evenly spaced times from 0 to 3. `error` is for the report; training never sees it.
dtype: float64
data:
  train: data/times.csv
  fields:
    t: {type: number, shape: [1]}
model:
  hidden: {type: dense, units: 24, activation: tanh, repeat: 2}
  free: {type: dense, units: 1}
  u: t + t**2 * free
  residual: grad(grad(u, t), t) + u
outputs: {u: u}
loss: square(residual)
metrics: {error: abs(u - sin(t))}
train:
  batch: all
  stages:
    rough: {steps: 500, optimizer: {type: adam, lr: 1e-2}}
    polish: {steps: 300, optimizer: {type: lbfgs}}
