"""Write the data of `unet` and `digit-pairs` beside this file: pictures of two digits each."""

from pathlib import Path

import numpy as np

SIDE, DIGIT, UNLABELLED = 24, 12, 255

if __name__ == "__main__":
    table = np.loadtxt(Path(__file__).with_name("digits.csv"), delimiter=",", skiprows=1)
    random = np.random.default_rng(0)
    pairs = random.permutation(table)[:1796].reshape(-1, 2, 65)  # no digit is in two pictures
    centres = (np.arange(DIGIT) + 0.5) * 8 / DIGIT - 0.5
    enlarge = np.maximum(1 - np.abs(centres[:, None] - np.arange(8)), 0)  # bilinear
    pictures, masks = np.zeros((2, len(pairs), SIDE, SIDE), np.uint8)
    for picture, mask, pair in zip(pictures, masks, pairs, strict=True):
        picture[:] = random.integers(60)
        corners = random.integers(SIDE - DIGIT + 1, size=(2, 2))
        while np.abs(corners[0] - corners[1]).max() < 8:  # they may touch, but stay legible
            corners = random.integers(SIDE - DIGIT + 1, size=(2, 2))
        for (*pixels, digit), (top, left) in zip(pair, corners, strict=True):
            ink = np.rint(enlarge @ np.reshape(pixels, (8, 8)) @ enlarge.T)  # 0 to 16
            box = np.s_[top : top + DIGIT, left : left + DIGIT]
            picture[box] = np.maximum(picture[box], ink * random.integers(10, 16))
            mask[box][(ink >= 4) & (mask[box] == 0)] = UNLABELLED  # a stroke's faint edge
            mask[box][ink >= 6] = digit + 1
    digits = [f"{first:g};{second:g}" for first, second in pairs[..., -1]]
    path = Path(__file__).with_name("scenes.npz")
    np.savez_compressed(path, picture=pictures, mask=masks, digits=digits)
