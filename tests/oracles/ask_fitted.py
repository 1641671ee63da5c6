"""This script stores what MDP 3.6 and scikit-learn compute for fitted layers and hierarchies.

MDP needs Python 3.11 and an environment of its own:
    pip install MDP==3.6 numpy==1.23.5 scikit-learn safetensors
"""

import os

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from tests.oracles.stored import Case, write_cases

os.environ |= {"MDP_DISABLE_SKLEARN": "1", "MDP_DISABLE_SCIPY": "1"}
import mdp
from mdp import hinet, nodes

ROWS, SHOWN = 300, 10  # every tenth row's output is stored
random = np.random.default_rng(0)


def stored(array):
    """Numbers that float32 holds, which halves the file."""
    return array.astype(np.float32).astype(float)


label = random.permutation(np.arange(ROWS) % 7 % 4)
waves = np.sin(np.arange(ROWS)[:, None] * [0.02, 0.07, 0.2, 0.5, 0.9, 1.7])
sources = waves + random.normal(scale=0.2, size=(ROWS, 6)) + random.normal(size=(4, 6))[label] / 3
x = stored(sources @ random.normal(size=(6, 6)) + random.normal(size=6))
y = stored(x @ random.normal(size=(6, 2)) + random.normal(size=(ROWS, 2)))
down, across = np.indices((6, 8))
phases = np.cumsum(random.normal(size=(2, ROWS, 1, 1)) * [[[[0.05]]], [[[0.3]]]], axis=1)
gratings = np.sin(0.5 * across + 0.2 * down + phases[0]) + np.sin(0.7 * down + phases[1])
video = stored(gratings + random.normal(scale=0.1, size=gratings.shape))[..., None]
frames = video.reshape(ROWS, -1)


def case(model, expected, signed=False, data=None, shifts=False):
    """`signed`: the oracle fixes the signs. `shifts`: the output moves with its input."""
    data = data or {"x": x, "y": y, "label": label}
    fields = {name: {"type": "category" if name == "label" else "number"} for name in data}
    model = model if "out" in model else {"out": model}
    recipe = {
        "data": {"train": "data.npz", "fields": fields},
        "model": model,
        "outputs": {"out": "out"},
    }
    data = {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in data.items()}
    answers = {"signed": signed, "shifts": shifts, "every": SHOWN}
    return Case(recipe, answers, data, end={"out": expected[::SHOWN]})


def trained(node, *labels):
    while node.is_training():
        node.train(x, *labels)
        node.stop_training()
    return node


def both_ways(name, layer, node):
    back = {"down": layer, "out": {"type": "inverse", "of": "down"}}
    return {
        f"{name}-mdp": case(layer, node(x)),
        f"{name}-inverse-mdp": case(back, node.inverse(node(x)), signed=True, shifts=True),
    }


def unit(inputs, units):
    flow = [
        nodes.SFANode(input_dim=inputs, output_dim=3),
        nodes.PolynomialExpansionNode(2, input_dim=3),
        nodes.SFANode(input_dim=9, output_dim=units),
    ]
    return hinet.FlowNode(mdp.Flow(flow))


def hierarchy(copies):
    board = hinet.Rectangular2dSwitchboard((8, 6), (4, 4), (2, 2))
    count = board.output_channels
    own = hinet.Layer([unit(16, 2) for _ in range(count)])
    flow = mdp.Flow([board, own if copies else hinet.CloneLayer(unit(16, 2), count), unit(12, 2)])
    flow.train(frames)
    body = {
        "reduce": {"type": "sfa", "units": 3},
        "square": {"type": "expand", "degree": 2},
        "slow": {"type": "sfa", "units": 2},
    }
    model = {
        "fields": {"type": "patches", "size": 4, "stride": 2},
        "tiles": {"type": "clone", "copies": copies, "body": body},
        "out": {"type": "block", "from": "flatten(tiles)", "body": body},
    }
    return case(model, flow(frames), data={"x": video})


def cases():
    pca, sfa = {"type": "pca", "units": 3}, {"type": "sfa", "units": 3}
    white, share = pca | {"whiten": True}, {"type": "pca", "variance": 0.9}
    fda, ridge = {"type": "fda", "target": "label"}, {"type": "ridge", "target": "y", "alpha": 3}
    discriminants = LinearDiscriminantAnalysis().fit_transform(x, label)
    posterior = trained(nodes.GaussianClassifier(), label).class_probabilities(x)
    board = hinet.Rectangular2dSwitchboard((4, 6), (2, 3), (1, 3), in_channel_dim=2)
    cubic = {"scaled": {"type": "standardize"}, "out": {"type": "expand", "degree": 3}}
    scaled = StandardScaler().fit_transform(x) * np.sqrt((ROWS - 1) / ROWS)
    return {
        **both_ways("pca", pca, trained(nodes.PCANode(output_dim=3))),
        **both_ways("whiten", white, trained(nodes.WhiteningNode(output_dim=3))),
        **both_ways("sfa", sfa, trained(nodes.SFANode(output_dim=3))),
        **both_ways("fda", fda, trained(nodes.FDANode(output_dim=3), label)),
        "share-mdp": case(share, trained(nodes.PCANode(output_dim=0.9))(x)),
        "regression-mdp": case(
            ridge | {"alpha": 0}, trained(nodes.LinearRegressionNode(), y)(x), signed=True
        ),
        "gaussian-mdp": case({"type": "gaussian", "target": "label"}, np.log(posterior), True),
        "expand-mdp": case(cubic, nodes.PolynomialExpansionNode(3)(scaled), signed=True),
        "patches-mdp": case(
            {"type": "patches", "size": [3, 2], "stride": [3, 1]},
            board(frames).reshape(ROWS, -1, 12),
            signed=True,
            data={"x": video.reshape(ROWS, 6, 4, 2)},
            shifts=True,
        ),
        "shared-hierarchy-mdp": hierarchy(copies=False),
        "copied-hierarchy-mdp": hierarchy(copies=True),
        "standardize-sklearn": case({"type": "standardize"}, scaled, signed=True),
        "pca-sklearn": case(pca, PCA(3).fit_transform(x)),
        "whiten-sklearn": case(white, PCA(3, whiten=True).fit_transform(x)),
        "share-sklearn": case(share, PCA(0.9).fit_transform(x)),
        "fda-sklearn": case(fda, discriminants / discriminants.std(axis=0, ddof=1)),
        "ridge-sklearn": case(ridge, Ridge(3).fit(x, y).predict(x), signed=True),
        "ridge-category-sklearn": case(
            ridge | {"target": "label"}, Ridge(3).fit(x, np.eye(4)[label]).predict(x), signed=True
        ),
        "expand-sklearn": case(
            cubic, PolynomialFeatures(3, include_bias=False).fit_transform(scaled), signed=True
        ),
    }


if __name__ == "__main__":
    write_cases("fitted", cases())
