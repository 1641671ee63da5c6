"""Count the trials a minute of `nncli search`, beside Optuna with PyTorch, on two public tables.

    pip install ".[fast,search]" torch pandas
    python benchmarks/search.py [--data FOLDER] [--trials N] [--stride N]

Both train the same networks for the same steps, with no pruning: PyTorch repeats the settings that
nncli drew, after asking its own Optuna study for each. Each uses one process a core. nncli's time
is that of the whole command, from an empty kernel cache. To save time, PyTorch repeats only every
`--stride`th trial, so its start-up and reading are left out of its time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from public_tables import REPORTING, read_table

TABLES = ("credit", "california")
EPOCHS, VALID = 10, 0.2
RECIPE = """\
vars: {{width: 128, dropout: 0.1}}
data:
  train: table.csv
  split: {{valid: {valid}}}
  fields:
    x: {{type: features}}
    y: {field}
model:
  first: {{type: dense, units: $width, activation: relu}}
  dropped: {{type: dropout, rate: $dropout}}
  second: {{type: dense, units: $width, activation: relu}}
  out: {{type: dense, units: {units}}}
outputs: {{y: out}}
train: {{epochs: {epochs}, batch: 128, optimizer: {{type: adam, lr: 1e-3}}}}
search:
  trials: {trials}
  prune: false
  space:
    train.optimizer.lr: {{low: 1e-4, high: 1e-2, log: true}}
    train.batch: [64, 128, 256]
    vars.width: [64, 128, 256]
    vars.dropout: {{low: 0, high: 0.3}}
"""


def torch_trials(folder: Path, classes: bool, stride: int) -> None:
    """Run one process of the peer, which takes the next free trial until there is none."""
    import optuna
    import torch
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    frame = pd.read_csv(folder / "table.csv").sample(frac=1, random_state=0)
    inputs = pd.get_dummies(frame.drop(columns="y"), dtype=float)
    x = torch.tensor(((inputs - inputs.mean()) / inputs.std()).fillna(0).to_numpy(np.float32))
    if classes:
        y, loss = torch.tensor(pd.factorize(frame.y)[0]), torch.nn.functional.cross_entropy
    else:
        scaled = (frame.y - frame.y.mean()) / frame.y.std()
        y, loss = torch.tensor(scaled.to_numpy(np.float32))[:, None], torch.nn.functional.mse_loss
    rows = len(x) - round(VALID * len(x))
    storage = JournalStorage(JournalFileBackend(str(folder / "study.log")))
    study = optuna.create_study(storage=storage, study_name="peer", load_if_exists=True)

    def objective(trial: optuna.Trial, settings: dict) -> float:
        trial.suggest_float("lr", 1e-4, 1e-2, log=True)
        trial.suggest_categorical("width", [64, 128, 256])
        width, nn = settings["vars.width"], torch.nn
        model = nn.Sequential(
            *(nn.Linear(x.shape[1], width), nn.ReLU(), nn.Dropout(settings["vars.dropout"])),
            *(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2 if classes else 1)),
        )
        optimizer = torch.optim.Adam(model.parameters(), settings["train.optimizer.lr"], fused=True)
        scores = []
        for _ in range(EPOCHS):
            model.train()
            for batch in torch.randperm(rows).split(settings["train.batch"]):
                optimizer.zero_grad()
                loss(model(x[batch]), y[batch]).backward()
                optimizer.step()
            model.eval()
            with torch.no_grad():
                scores.append(loss(model(x[rows:]), y[rows:]).item())
        return min(scores)

    torch.optim.Adam([torch.zeros(1, requires_grad=True)], fused=True)  # it imports much at first
    started = time.perf_counter()
    for record in read_trials(folder)[::stride]:
        try:
            (folder / f"taken-{record['trial']}").touch(exist_ok=False)
        except FileExistsError:
            continue
        study.optimize(lambda trial, own=record["settings"]: objective(trial, own), n_trials=1)
    print(time.perf_counter() - started)


def read_trials(folder: Path) -> list[dict]:
    return list(map(json.loads, (folder / "run" / "trials.jsonl").read_text().splitlines()))


def timed(commands: list[list[str]], **environment: str) -> tuple[float, list[str]]:
    started = time.perf_counter()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    running = [
        subprocess.Popen([sys.executable, *command], env=os.environ | environment, **options)
        for command in commands
    ]
    printed = [process.communicate()[0] for process in running]
    if any(process.returncode for process in running):
        sys.exit(f"{' '.join(commands[0])} failed")
    return time.perf_counter() - started, printed


def measure(name: str, data: Path | None, trials: int, stride: int) -> list[str]:
    table, cores = REPORTING[name], len(os.sched_getaffinity(0))
    field = "{type: category}" if table.classes else "{type: number, normalize: standard}"
    options = {"field": field, "units": 2 if table.classes else 1, "trials": trials}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        frame = read_table(name, data).rename(columns={table.target: "y"})
        frame.to_csv(folder / "table.csv", index=False)
        (folder / "net.yaml").write_text(RECIPE.format(valid=VALID, epochs=EPOCHS, **options))
        command = ["-m", "nncli", "search", f"{folder}/net.yaml", "--out", f"{folder}/run"]
        own, _ = timed([command], NNCLI_CACHE=f"{folder}/cache")
        records = read_trials(folder)
        _, printed = timed([[__file__, "--peer", scratch, name, f"--stride={stride}"]] * cores)
    peer = sum(map(float, printed)) / cores * trials / len(records[::stride])
    return [
        f"{name}, {len(frame):,} rows",
        *(f"{60 * trials / seconds:.0f}" for seconds in (own, peer)),
        f"{peer / own:.1f}x",
        f"{statistics.fmean(x['seconds'] - x['step_seconds'] for x in records):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder that holds the tables")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--stride", type=int, default=5)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return torch_trials(Path(args.peer[0]), REPORTING[args.peer[1]].classes, args.stride)
    heads = ["Table", "nncli, trials a minute", "Optuna and PyTorch", "Ratio"]
    heads += ["Beyond a trial's steps, s"]
    for row in (
        heads,
        ["---"] * len(heads),
        *(measure(x, args.data, args.trials, args.stride) for x in TABLES),
    ):
        print("|", " | ".join(row), "|")
    return None


if __name__ == "__main__":
    main()
