"""Score untouched `nncli init` recipes on public tables, beside CatBoost, LightGBM and RealMLP.

    pip install ".[fast,search]" catboost lightgbm pytabkit pandas plotnine river statsmodels
    python benchmarks/tables.py [TABLE ...] [--data FOLDER] [--models NAME ...] [--splits N]

Each split gives a random 70% of a table's rows to a model at its defaults, and scores the rest by
RMSE or log loss. Equal rows stay on one side, so that no model is scored on a row that it has seen.
A figure is that error over default CatBoost's, as the geometric mean of the
splits. Every fit is a process of its own on one core (Linux), and its CPU time covers all of it:
imports, reading, fitting and predicting. `search` and `tuned` (CatBoost under Optuna) get
`--seconds` each, and are left out unless `--models` names them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pandas as pd
from public_tables import CHOOSING, REPORTING, read_table

TABLES = CHOOSING | REPORTING
MODELS = ("catboost", "nncli", "lightgbm", "realmlp", "search", "tuned")


def nncli_commands(model: str, name: str, seconds: int) -> list[list[str]]:
    table = TABLES[name]
    task = "classification" if table.classes else "regression"
    init = ["init", "train.csv", "--target", table.target, "--task", task, "--test", "test.csv"]
    fit = ["train"] if model == "nncli" else ["search", "--set", f"search.seconds={seconds}"]
    return [["-m", "nncli", *each] for each in (init, [*fit, "train.yaml", "--json"])]


def peer_error(model: str, name: str, seconds: int) -> float:
    """Fit a peer on train.csv, and return its error on test.csv."""
    table, frames = TABLES[name], [pd.read_csv(f"{part}.csv") for part in ("train", "test")]
    both = pd.concat(frames, ignore_index=True)
    y = both.pop(table.target)
    y = pd.factorize(y)[0] if table.classes else y.to_numpy(float)
    labels = [column for column in both if not pd.api.types.is_numeric_dtype(both[column])]
    both[labels] = both[labels].fillna("").astype("category")
    rows = len(frames[0])
    if model == "realmlp":  # it takes no blanks
        both = both.fillna(both[:rows].median(numeric_only=True))
    both.columns = [f"c{number}" for number in range(both.shape[1])]  # as LightGBM needs
    fitted = fit_peer(model, table.classes, both[:rows], y[:rows], seconds)
    return error(fitted, table.classes, both[rows:], y[rows:])


def error(fitted: object, classes: bool, x: pd.DataFrame, y: np.ndarray) -> float:
    if classes:
        return float(-np.log(fitted.predict_proba(x)[np.arange(len(y)), y].clip(1e-15)).mean())
    return float(np.sqrt(np.mean((fitted.predict(x) - y) ** 2)))


def fit_peer(model: str, classes: bool, x: pd.DataFrame, y: np.ndarray, seconds: int) -> object:
    if model == "lightgbm":
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMClassifier if classes else LGBMRegressor)(n_jobs=1, verbose=-1).fit(x, y)
    if model == "realmlp":
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

        options = {"device": "cpu", "n_threads": 1, "random_state": 0}
        if classes:  # its authors' advice for the log loss
            options |= {"val_metric_name": "cross_entropy", "use_ls": False}
        return (RealMLP_TD_Classifier if classes else RealMLP_TD_Regressor)(**options).fit(x, y)
    from catboost import CatBoostClassifier, CatBoostRegressor

    def catboost(**options: object) -> object:
        labels = list(x.select_dtypes("category"))
        fixed = {"cat_features": labels, "thread_count": 1, "verbose": 0}
        return (CatBoostClassifier if classes else CatBoostRegressor)(**fixed, **options)

    if model == "catboost":
        return catboost().fit(x, y)
    import optuna

    rows, started = round(0.8 * len(x)), time.monotonic()

    def objective(trial: optuna.Trial) -> float:
        fitted = catboost(
            iterations=2000,
            learning_rate=trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            depth=trial.suggest_int("depth", 3, 9),
            l2_leaf_reg=trial.suggest_float("l2_leaf_reg", 1, 30, log=True),
            random_strength=trial.suggest_float("random_strength", 0.1, 5, log=True),
        ).fit(x[:rows], y[:rows], eval_set=(x[rows:], y[rows:]), early_stopping_rounds=50)
        trial.set_user_attr("iterations", fitted.tree_count_)
        return error(fitted, classes, x[rows:], y[rows:])

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, timeout=0.85 * seconds - (time.monotonic() - started))
    return catboost(**study.best_params, **study.best_trial.user_attrs).fit(x, y)


def measure(model: str, name: str, split: int, core: int, args: argparse.Namespace) -> list[float]:
    """Return the test error and the CPU seconds of one fit."""
    table, frame = TABLES[name], read_table(name, args.data)
    is_own, cpu = model in ("nncli", "search"), 0.0
    places = frame.sample(frac=1, random_state=split).index.argsort()
    copies = pd.Series(places).groupby(pd.util.hash_pandas_object(frame, index=False))
    is_train = (copies.transform("first") < int(0.7 * len(frame))).iloc[places.argsort()]
    frame = frame.iloc[places.argsort()]
    peer = [[str(Path(__file__).absolute()), name, "--peer", model, f"--seconds={args.seconds}"]]
    with tempfile.TemporaryDirectory() as folder:
        frame[is_train].to_csv(f"{folder}/train.csv", index=False)
        frame[~is_train].to_csv(f"{folder}/test.csv", index=False)
        for command in nncli_commands(model, name, args.seconds) if is_own else peer:
            with Path(folder, "out").open("w") as out, Path(folder, "log").open("w") as log:
                process = subprocess.Popen(
                    ["taskset", "-c", str(core), sys.executable, *command],
                    cwd=folder,
                    stdout=out,
                    stderr=log,
                    env=os.environ | {"NNCLI_CACHE": f"{folder}/cache"},  # it compiles afresh
                )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{model} failed on {name}:\n{Path(folder, 'log').read_text()}")
            cpu += usage.ru_utime + usage.ru_stime
        printed = Path(folder, "out").read_text()
    if not is_own:
        return [float(printed.split()[-1]), cpu]
    scores = json.loads(printed)["metrics"]["test"]
    return [scores["loss" if table.classes else f"{table.target}.rmse"], cpu]


def measure_all(args: argparse.Namespace) -> dict[str, list[float]]:
    """Run the fits that `--results` does not hold yet, one on each core at a time."""
    is_stored = args.results and args.results.exists()
    results = json.loads(args.results.read_text()) if is_stored else {}
    cores = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(key: str) -> list[float]:
        model, name, split = key.split()
        core = cores.get()
        try:
            return measure(model, name, int(split), core, args)
        finally:
            cores.put(core)

    splits = range(args.splits)
    keys = [f"{m} {name} {s}" for s in splits for m in args.models for name in args.tables]
    keys = [key for key in keys if key not in results]
    with ThreadPoolExecutor(cores.qsize()) as pool:
        for key, found in zip(keys, pool.map(run, keys), strict=True):
            results[key] = found
            if args.results:
                args.results.write_text(json.dumps(results))
    return results


def print_table(results: dict[str, list[float]], args: argparse.Namespace) -> None:
    def of(model: str) -> np.ndarray:
        return np.array(
            [[results[f"{model} {x} {s}"] for s in range(args.splits)] for x in args.tables]
        )

    def row(*cells: str) -> None:
        print("|", " | ".join(cells), "|")

    base = of("catboost")
    ratios = {m: np.exp(np.log(of(m)[..., 0] / base[..., 0]).mean(1)) for m in args.models}
    cpu = {m: of(m)[..., 1].mean(1) for m in args.models}
    row("Table", "CatBoost's error", *(f"{model} (CPU s)" for model in args.models))
    row(*["---"] * (2 + len(args.models)))
    for at, name in enumerate(args.tables):
        cells = (f"{ratios[m][at]:.3f} ({cpu[m][at]:.0f})" for m in args.models)
        row(name, f"{base[at, :, 0].mean():.5g}", *cells)
    means = (f"{np.exp(np.log(ratios[m]).mean()):.3f} ({cpu[m].sum():.0f})" for m in args.models)
    row("Geometric mean (total)", "", *means)
    row("Worst table", "", *(f"{ratios[model].max():.3f}" for model in args.models))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: those for reporting")
    parser.add_argument("--choosing", action="store_true", help="take those that set the defaults")
    parser.add_argument("--data", type=Path, help="a folder that holds the tables")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS[:4])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps each finished fit")
    parser.add_argument("--peer", choices=MODELS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"no table {', '.join(unknown)}; there are {', '.join(TABLES)}")
    args.tables = args.tables or list(CHOOSING if args.choosing else REPORTING)
    args.models = list(dict.fromkeys(["catboost", *args.models]))
    if args.peer:
        print(peer_error(args.peer, args.tables[0], args.seconds))
    else:
        print_table(measure_all(args), args)


if __name__ == "__main__":
    main()
