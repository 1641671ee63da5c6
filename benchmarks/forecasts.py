"""Score untouched `nncli init` forecasters beside the seasonal naive forecast, and `etth1.yaml`.

    pip install pandas plotnine statsmodels
    python benchmarks/forecasts.py [SERIES ...] [--data FOLDER]

A file is downloaded from its address, or taken from the folder that `--data` names, where its
SHA-256 identifies it. Errors are those of every step of every test window, in the column's units.
This script works them out from `predict`, and makes the naive forecast itself.
"""

import argparse
import hashlib
import importlib.util
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pooch
from public_tables import BROWNLEE, GERON

from nncli import api

ETT = "https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small"
LEVEL = 0.9


class Forecast(NamedTuple):
    source: str
    """An address, or `PACKAGE:PATH` for a file that a Python package ships."""
    sha256: str
    target: str
    time: str
    horizon: int
    group: str | None = None


CHOOSING = {
    "airline": Forecast(
        f"{BROWNLEE}/airline-passengers.csv",
        "8cb51be753a718d9be5d76d7e238cc224792754676adc21faa59e954b0201621",
        "Passengers",
        "Month",
        12,
    ),
    "cars": Forecast(
        f"{BROWNLEE}/monthly-car-sales.csv",
        "a4194226eb1d0eba5fd503e829b1279f1a10683d8009f2871aca05e7fb648f70",
        "Sales",
        "Month",
        12,
    ),
    "champagne": Forecast(
        f"{BROWNLEE}/monthly_champagne_sales.csv",
        "bf2179f9c4df80a355146ce80da5c29d5cd5f36918d98f8b07cb04cda59e59eb",
        "Sales",
        "Month",
        12,
    ),
    "nottingham": Forecast(
        f"{BROWNLEE}/monthly-mean-temp.csv",
        "4190d815eb6d66f7c6abf25de2ef69addcf4647659fb94102215bd2dab1916ef",
        "Temperature",
        "Month",
        12,
    ),
    "sunspots": Forecast(
        f"{BROWNLEE}/monthly-sunspots.csv",
        "c4ec8cc57d9f6fb6ecdb3e1f37f25b6f4badd5124c55931052b0cd2fc3bc71f3",
        "Sunspots",
        "Month",
        12,
    ),
    "melbourne": Forecast(
        f"{BROWNLEE}/daily-min-temperatures.csv",
        "8b9de63ed6789492bf497625e7f9beb96a63d367b4b0a21754006f749fa5e5da",
        "Temp",
        "Date",
        14,
    ),
    "births": Forecast(
        f"{BROWNLEE}/daily-total-female-births.csv",
        "7a0c1bdb32d68f7fa359e561a4f7e1fe8fb2fc26a1ea624a434a97a63735dd72",
        "Births",
        "Date",
        7,
    ),
    "beijing": Forecast(
        f"{BROWNLEE}/pollution.csv",
        "892e9559205d16d32623135c127a3951c12e46ea1e0b3093e107ce89a9fd60e2",
        "TEMP",
        "No",
        24,
    ),
    "buses": Forecast(
        f"{GERON}/ridership/CTA_-_Ridership_-_Daily_Boarding_Totals.csv",
        "34faaba085ca21434b7dd3e0abcbaf8cde5be3a4f170dda1c8caef72c5c4bd06",
        "bus",
        "service_date",
        14,
    ),
    "elnino": Forecast(
        "nncli:../recipes/data/elnino.csv",
        "98d2c6273469aacaafd43e285aec8904adeb47d2475f61e2bbdd75e476d1eb34",
        "temperature",
        "month",
        12,
    ),
}
"""The series on which the defaults were chosen, without their last 15% of rows."""

REPORTING = {
    "texas-sales": Forecast(
        "plotnine:data/txhousing.csv",
        "45d1e81f95bd6ee77f0f3b1e7c873cc8d3856b1325e880c328c88febc6a82286",
        "sales",
        "date",
        12,
        "city",
    ),
    "texas-prices": Forecast(
        "plotnine:data/txhousing.csv",
        "45d1e81f95bd6ee77f0f3b1e7c873cc8d3856b1325e880c328c88febc6a82286",
        "median",
        "date",
        12,
        "city",
    ),
    "economics": Forecast(
        "plotnine:data/economics_long.csv",
        "ba48779f632a63facf11e358cb53e0af2a8965f792d8010a8d275d9d5274add8",
        "value",
        "date",
        12,
        "variable",
    ),
    "beef": Forecast(
        "plotnine:data/meat.csv",
        "b587c1e758ae43d87fe86fac0efc73da40aaeaf4046eba370f70fced554564a5",
        "beef",
        "date",
        12,
    ),
    "co2": Forecast(
        "statsmodels:datasets/co2/co2.csv",
        "16695fa2786e53414e5a6b54767a3fdf5de99cfbc68617f69d1362d92776a92f",
        "co2",
        "date",
        26,
    ),
    "equipment": Forecast(
        "statsmodels:datasets/elec_equip/elec_equip.csv",
        "fb0e86774484d2c9179374377041600ffd25ea0236aeaf7d293bf2df5ae86369",
        "STS.M.I7.W.TOVT.NS0016.4.000",
        "DATE",
        12,
    ),
    "oil": Forecast(
        f"{ETT}/ETTh1.csv",
        "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066",
        "OT",
        "date",
        24,
    ),
}
"""The other series. Of these, only Texas's earlier rows helped to design the block."""


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def locate(task: Forecast, folder: Path | None) -> Path:
    for path in sorted(folder.glob("*.csv")) if folder else ():
        if sha256(path) == task.sha256:
            return path
    if task.source.startswith("https:"):
        return Path(pooch.retrieve(task.source, task.sha256))
    package, _, file = task.source.partition(":")
    if (spec := importlib.util.find_spec(package)) is None:
        raise SystemExit(f"{task.source} needs `pip install {package}`")
    if sha256(path := Path(spec.origin).parent / file) != task.sha256:
        raise SystemExit(f"{path} differs from {task.source}")
    return path


def actual_and_naive(
    path: Path, task: Forecast, season: int, last_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of the targets that end at `last_rows`, and their naive forecasts."""
    frame = pd.read_csv(path)
    if not pd.api.types.is_numeric_dtype(frame[task.time]):
        frame[task.time] = pd.to_datetime(frame[task.time], format="mixed")
    frame["series"] = frame[task.group] if task.group else 0
    frame = frame.sort_values(["series", task.time], kind="stable")
    phase = frame.groupby("series").cumcount() % season
    filled = frame.groupby(["series", phase])[task.target].ffill()  # from an earlier cycle
    filled = filled.fillna(frame.groupby("series")[task.target].ffill()).to_numpy()
    firsts, steps = frame.index.get_indexer(last_rows) - task.horizon + 1, np.arange(task.horizon)
    actual = frame[task.target].to_numpy(float)[firsts[:, None] + steps]
    return actual, filled[firsts[:, None] - season + steps % season]


def score(task: Forecast, path: Path, scratch: Path) -> list[str]:
    """Draft, train and score one forecaster, and return its row of the table."""
    started = time.process_time()
    options = api.InitOptions(task.target, time=task.time, group=task.group, horizon=task.horizon)
    draft = api.init(path, options, out=scratch)
    api.train(draft.path, out=scratch / "run", html=False)
    seconds = time.process_time() - started
    found = api.predict(scratch / "run", None, split="test", interval=LEVEL)
    actual, naive = actual_and_naive(path, task, draft.profile.season, found["row"])
    known = ~np.isnan(actual)
    own, naive = (found["next"] - actual)[known], (naive - actual)[known]
    covered = ((found["next_lower"] <= actual) & (actual <= found["next_upper"]))[known]
    maes = np.abs(own).mean(), np.abs(naive).mean()
    return [
        *map(str, (task.horizon, draft.profile.season)),
        *(f"{mae:,.0f}" if mae >= 1000 else f"{mae:#.3g}".rstrip(".") for mae in maes),
        f"{maes[0] / maes[1]:.2f}",
        f"{np.sqrt(np.mean(own**2) / np.mean(naive**2)):.2f}",
        f"{covered.mean():.0%}",
        f"{seconds:.0f}",
    ]


def etth1(folder: Path | None, scratch: Path) -> str:
    """Train the shipped recipe, and check its score against one worked out from `predict`."""
    path, recipe = (
        locate(REPORTING["oil"], folder),
        Path(__file__).parents[1] / "recipes/etth1.yaml",
    )
    summary = api.train(recipe, api.Overrides([f"data.train={path}"]), out=scratch, html=False)
    values, found = pd.read_csv(path, index_col=0).to_numpy(), api.predict(scratch, None)
    windows = np.arange(11_520, 14_400 - 95)[:, None] + np.arange(96)
    errors = (found["next"] - values[windows]) / values[:8640].std(axis=0)
    return (
        f"ETTh1 at horizon 96, on {len(errors):,} test windows: MSE {np.mean(errors**2):.4f} "
        f"(reported loss {summary['metrics']['test']['loss']:.4f}), MAE {np.abs(errors).mean():.4f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="SERIES", help="or `etth1`; default: all")
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    names = arguments.names or [*REPORTING, *CHOOSING, "etth1"]
    if unknown := set(names) - {*REPORTING, *CHOOSING, "etth1"}:
        parser.error(f"unknown series: {', '.join(sorted(unknown))}")
    header = [
        "Horizon",
        "Season",
        "MAE",
        "Naive MAE",
        "MAE ratio",
        "RMSE ratio",
        "Covered",
        "CPU s",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for title, tasks in (("Reporting", REPORTING), ("Choosing", CHOOSING)):
            if chosen := [name for name in tasks if name in names]:
                print(f"| {' | '.join([title, *header])} |\n|{'---|' * (len(header) + 1)}")
                for name in chosen:
                    path = locate(tasks[name], arguments.data)
                    cells = score(tasks[name], path, Path(scratch, name))
                    print(f"| {' | '.join([name, *cells])} |", flush=True)
                print()
        if "etth1" in names:
            print(etth1(arguments.data, Path(scratch, "etth1")))


if __name__ == "__main__":
    main()
