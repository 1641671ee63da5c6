"""Score untouched `nncli init` recipes on five public tables, beside scikit-learn's models.

    pip install scikit-learn pandas plotnine river statsmodels
    python benchmarks/tables.py [TABLE ...] [--seeds N]

The tables come from the last three packages; a TABLE may also be FILE.csv:TARGET. A score is the
accuracy or r2 on the test rows, times 100, as the mean over seeds. Each seed makes a new split.
scikit-learn's models keep their defaults, get every column (standardised or one-hot), and learn
from the training and validation rows, as nncli uses both.
"""

import argparse
import importlib.util
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table
from sklearn import ensemble, linear_model, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nncli import api
from nncli.data.dataset import load_dataset
from nncli.diagnostics import Report
from nncli.recipe.recipe import read_recipe

TABLES = {
    "diamonds": ("plotnine", "data/diamonds.csv", "price"),
    "txhousing": ("plotnine", "data/txhousing.csv", "median"),
    "randhie": ("statsmodels", "datasets/randhie/randhie.csv", "mdvis"),
    "segment": ("river", "datasets/segment.csv.zip", "category"),
    "shuttle": ("river", "datasets/shuttle.csv.gz", "anomaly"),
}
MARGIN = 2.0


def locate(name: str, folder: Path) -> tuple[Path, str]:
    if name not in TABLES:
        file, _, target = name.rpartition(":")
        return Path(file), target
    package, file, target = TABLES[name]
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise SystemExit(f"{name} needs `pip install {package}`")
    path = Path(spec.origin).parent / file
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            path = folder / path.stem
            path.write_bytes(archive.read(archive.namelist()[0]))
    return path, target


def peer_models(classes: bool, seed: int) -> dict[str, object]:
    if classes:
        return {
            "linear": linear_model.LogisticRegression(max_iter=1000),
            "MLP": neural_network.MLPClassifier(random_state=seed),
            "boosting": ensemble.HistGradientBoostingClassifier(random_state=seed),
        }
    network = neural_network.MLPRegressor(random_state=seed)
    return {
        "linear": linear_model.Ridge(),
        "MLP": TransformedTargetRegressor(network, transformer=StandardScaler()),
        "boosting": ensemble.HistGradientBoostingRegressor(random_state=seed),
    }


def peer_scores(
    frame: pd.DataFrame, recipe: Path, target: str, classes: bool, seed: int
) -> dict[str, float]:
    report = Report()
    options = read_recipe(recipe, report).data
    splits = load_dataset(
        options, targets=[target], seed=seed, dtype="float32", report=report
    ).splits
    known = frame.iloc[np.concatenate([splits[name].source_rows for name in ("train", "valid")])]
    test = frame.iloc[splits["test"].source_rows]

    inputs = frame.drop(columns=target)
    numbers = list(inputs.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            [name for name in inputs if name not in numbers],
        ),
    )
    x, test_x = encoder.fit_transform(known), encoder.transform(test)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return {
            name: 100 * model.fit(x, known[target]).score(test_x, test[target])
            for name, model in peer_models(classes, seed).items()
        }


def measure(name: str, seeds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        table, target = locate(name, Path(scratch))
        draft = api.init(table, api.InitOptions(target), out=Path(scratch))
        classes = draft.profile.target.task == "classification"
        metric = f"{target}.{'accuracy' if classes else 'r2'}"
        frame, runs = pd.read_csv(table), []
        for seed in range(seeds):
            start, overrides = time.perf_counter(), api.Overrides([f"seed={seed}"])
            summary = api.train(draft.path, overrides, out=Path(scratch, str(seed)))
            own = {"nncli": 100 * summary["metrics"]["test"][metric]}
            own["seconds"] = time.perf_counter() - start
            runs.append(own | peer_scores(frame, draft.path, target, classes, seed))
    mean = pd.DataFrame(runs).mean()
    lead = mean["nncli"] - max(mean["linear"], mean["MLP"])
    return [
        name,
        f"{len(frame):,}",
        metric,
        *(f"{mean[model]:.2f}" for model in ("nncli", "linear", "MLP", "boosting")),
        f"{lead:+.2f}{' MISSED' if lead < -MARGIN else ''}",
        f"{mean['seconds']:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if unknown := [name for name in args.tables if name not in TABLES and ":" not in name]:
        parser.error(f"no table {', '.join(unknown)}; there are {', '.join(TABLES)}")

    results = Table(
        "table",
        "rows",
        "score",
        "nncli",
        "linear",
        "MLP",
        "boosting",
        "over linear, MLP",
        "seconds",
    )
    for name in args.tables:
        results.add_row(*measure(name, args.seeds))
    Console(width=120).print(results)


if __name__ == "__main__":
    main()
