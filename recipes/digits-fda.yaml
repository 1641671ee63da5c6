# Digits with no gradient step: PCA, quadratic expansion, Fisher discriminants and a classifier.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
dtype: float64
data:
  train: data/digits.csv
  split: {valid: 0.15, test: 0.15}
  fields:
    pixels: {type: features}
    digit: {type: category}
model:
  bounded: clip(pixels, -3, 3)    # a pixel that is seldom inked standardises to a huge value
  components: {type: pca, units: 20}
  quadratic: {type: expand, degree: 2}
  discriminants: {type: fda, target: digit}
  posterior: {type: gaussian, target: digit}
outputs: {digit: posterior}
