# Digits from only 180 training pictures, which augmentation multiplies. Mirrored digits are not
# digits, so there is no flip: for photographs, add `flipped: {type: random_flip}`.
# Data: UCI, by Alpaydin and Kaynak, CC BY 4.0; see data/README.md.
data:
  train: data/digits.csv
  split: {test: 0.9}
  fields:
    pixels:
      type: number
      shape: [8, 8, 1]
      columns: [
        pixel0, pixel1, pixel2, pixel3, pixel4, pixel5, pixel6, pixel7, pixel8, pixel9, pixel10,
        pixel11, pixel12, pixel13, pixel14, pixel15, pixel16, pixel17, pixel18, pixel19, pixel20,
        pixel21, pixel22, pixel23, pixel24, pixel25, pixel26, pixel27, pixel28, pixel29, pixel30,
        pixel31, pixel32, pixel33, pixel34, pixel35, pixel36, pixel37, pixel38, pixel39, pixel40,
        pixel41, pixel42, pixel43, pixel44, pixel45, pixel46, pixel47, pixel48, pixel49, pixel50,
        pixel51, pixel52, pixel53, pixel54, pixel55, pixel56, pixel57, pixel58, pixel59, pixel60,
        pixel61, pixel62, pixel63]
    digit: {type: category}
model:
  picture: pixels / 16
  zoomed: {type: random_resized_crop, scale: [0.65, 1]}
  shaded: {type: color_jitter, brightness: 0.3, contrast: 0.2}
  mixed: {type: mixup, alpha: 0.2, with: digit}
  first: {type: conv, filters: 16, kernel: 3, padding: same, activation: relu}
  second: {type: conv, filters: 32, kernel: 3, padding: same, activation: relu}
  pool: {type: max_pool, size: 2}
  logits: {type: dense, from: flatten(pool), units: $digit.classes}
outputs: {digit: logits}
train:
  epochs: 150
  batch: 32
  optimizer: {type: adamw, lr: 5e-3}
  schedule: cosine
