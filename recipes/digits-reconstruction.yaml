# Digits up through two levels of PCA to 24 numbers, and back down to pixels through `inverse`.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
data:
  train: data/digits.csv
  split: {test: 0.2}
  fields:
    pixels: {type: features, exclude: [digit]}
model:
  picture: reshape(clip(pixels, -3, 3), [8, 8, 1])
  code:
    type: block
    body:
      fields: {type: patches, size: 4, stride: 2}
      tiles:
        type: clone
        copies: true
        body:
          local: {type: pca, units: 8}
      top: {type: pca, from: flatten(tiles), units: 24}
  restored: {type: inverse, of: code}
outputs: {code: code, restored: restored}
metrics:
  error: mse(restored, picture)
  variance: square(picture)       # the error of restoring nothing
