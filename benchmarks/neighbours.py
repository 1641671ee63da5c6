"""Score a run's embeddings: how often a test row's nearest training row has its label.

    neighbours.py RUN TRAIN.csv TEST.csv [LABEL]

The run needs an output `embedding`. Nearness is cosine similarity, and LABEL is `category` by
default. For the model before tuning, train `recipes/minilm-contrastive.yaml` with
`--set train.stages=null --set train.epochs=0`.
"""

import sys

import numpy as np

import nncli


def main(folder, train, test, label="category"):
    run = nncli.load(folder)
    known, new = (run.predict(path, keep=[label]) for path in (train, test))
    vectors = known["embedding"] / np.linalg.norm(known["embedding"], axis=1, keepdims=True)
    nearest = (new["embedding"] @ vectors.T).argmax(axis=1)
    is_right = known[label][nearest] == new[label]
    print(f"accuracy {is_right.mean():.4f} ({is_right.sum()} of {len(is_right)})")


if __name__ == "__main__":
    main(*sys.argv[1:])
