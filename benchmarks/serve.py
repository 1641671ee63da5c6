"""Time `nncli serve` beside `mlflow models serve` with CatBoost, and check it under load.

    pip install catboost mlflow pandas psutil
    python benchmarks/serve.py [TABLE ...] [--folder DIR] [--seconds S] [--requests N]

nncli serves the recipe that `init` drafts, and MLflow a default CatBoost model with no signature,
which would slow it. Each server has one worker on one core, and the client has another core. Each
request is one row of the table. `--folder` keeps the trained models for another run. Linux only.

The check sends good and bad requests from 64 clients, and compares each answer with `Run.predict`.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from rich.console import Console
from rich.table import Table

import nncli

DATA = Path(__file__).parents[1] / "recipes/data"
TARGETS = {"penguins": "species", "digits": "digit"}
CLIENTS = 64
SERVER_CORE, CLIENT_CORE, *_ = sorted(os.sched_getaffinity(0)) * 2

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}

Check = Callable[[bytes, int, bytes], object]
"""A function of a request's body, and of the status and the body of its response."""


def train(name: str, folder: Path) -> None:
    """Write the folders `run` and `catboost`, unless they exist."""
    command = [sys.executable, "-m", "nncli"]
    if not (folder / "run").exists():
        draft = ["init", DATA / f"{name}.csv", "--target", TARGETS[name]]
        for words in (draft, ["train", f"{name}.yaml", "--out", "run"]):
            subprocess.run([*command, *words], cwd=folder, check=True, capture_output=True)
    if not (folder / "catboost").exists():
        import mlflow.catboost
        from catboost import CatBoostClassifier

        rows = pd.read_csv(DATA / f"{name}.csv").dropna()
        labels, texts = rows.pop(TARGETS[name]), list(rows.select_dtypes(exclude="number"))
        model = CatBoostClassifier(cat_features=texts, verbose=0, allow_writing_files=False)
        mlflow.catboost.save_model(
            model.fit(rows, labels), folder / "catboost", pip_requirements=["catboost"]
        )


@contextmanager
def serving(*command: Any) -> Iterator[tuple[int, psutil.Process]]:
    """Run a server on its core, and yield its port and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["taskset", "-c", SERVER_CORE, sys.executable, "-m", *command]
    words += ["--host", "127.0.0.1", "--port", port]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, words)), start_new_session=True, **quiet) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port, psutil.Process(process.pid)
        finally:
            os.killpg(process.pid, signal.SIGTERM)  # MLflow's server is a child


def send(port: int, bodies: Iterator[bytes], clients: int, check: Check) -> list[float]:
    """Post all `bodies` over kept connections, and return the seconds that each took."""
    times = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = (
            b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        )
        for body in bodies:
            start = time.perf_counter()
            writer.write(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            size = int(headers.partition(b"content-length:")[2].partition(b"\r")[0])
            answer = await reader.readexactly(size)
            times.append(time.perf_counter() - start)
            check(body, int(headers[9:12]), answer)
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(everyone())
    return times


def speed(port: int, bodies: Sequence[bytes], seconds: float) -> list[float]:
    """Return one client's median and 99th percentile in ms, and the rates of 1, 8 and 64."""

    def is_answered(body: bytes, status: int, answer: bytes) -> None:
        assert status == 200, answer

    send(port, islice(cycle(bodies), 200), 8, is_answered)
    figures = []
    for clients in (1, 8, CLIENTS):
        start = time.perf_counter()
        in_time = takewhile(lambda _, end=start + seconds: time.perf_counter() < end, cycle(bodies))
        times = send(port, in_time, clients, is_answered)
        rate = len(times) / (time.perf_counter() - start)
        if clients == 1:
            figures += [1e3 * statistics.median(times), 1e3 * np.quantile(times, 0.99)]
        figures.append(rate)
    return figures


def mixed_requests(run: nncli.Run, records: list[dict[str, Any]]) -> dict[bytes, Any]:
    """Return bodies with their results from `predict`. A bad one has a text of its error."""
    choose, cases = random.Random(0), {}
    numbers = [x for x, cell in records[0].items() if not isinstance(cell, str)]
    numbers = [x for x in numbers if len({row[x] for row in records}) > 2]
    for _ in range(600):
        rows = [dict(row) for row in choose.sample(records, choose.choice([1, 1, 1, 2, 7]))]
        row, column, kind = choose.choice(rows), choose.choice(numbers), choose.randrange(12)
        if kind < 3:
            row[column] = ["many", [1, 2], 1e60][kind]
        elif kind == 3:
            del row[column]
        elif kind < 6:
            row[column] = [None, str(row[column])][kind - 4]
        body = json.dumps({"dataframe_records": rows}).encode()
        cases[body] = f"`{column}`" if kind < 4 else run.predict(rows)
    return cases | {b"{": "not JSON", b"[]": "must be an object"}


def under_load(port: int, process: psutil.Process, cases: dict[bytes, Any], count: int) -> str:
    """Send `count` of the cases after a warm-up of a fifth as many, and say how that went."""
    counts = dict.fromkeys(["bad", "wrong", "5xx", "unlike the same request alone"], 0)
    alone: dict[bytes, bytes] = {}

    def check(body: bytes, status: int, answer: bytes) -> None:
        if isinstance(expected := cases[body], str):
            is_right = status == 400 and expected in json.loads(answer)["message"]
        elif is_right := status == 200:
            rows = json.loads(answer)["predictions"]
            for name, column in expected.items():
                found = np.array([row[name] for row in rows])
                is_number = column.dtype.kind == "f"
                is_right &= found.shape == column.shape and bool(
                    np.allclose(found, column, 0, 1e-5) if is_number else (found == column).all()
                )
        faults = [isinstance(expected, str), not is_right, status >= 500, answer != alone[body]]
        for key, is_counted in zip(counts, faults, strict=True):
            counts[key] += is_counted

    send(port, iter(cases), 1, lambda body, _, answer: alone.setdefault(body, answer))
    choose, megabytes, start = random.Random(1), [], time.perf_counter()
    for part in range(6):
        bodies = choose.choices(list(cases), k=count // 5)
        send(port, iter(bodies), CLIENTS, check if part else lambda *_: None)
        megabytes.append(f"{process.memory_info().rss / 1e6:.1f}")
    found = ", ".join(f"{number:,} {key}" for key, number in counts.items())
    rate = 6 * (count // 5) / (time.perf_counter() - start)
    memory = f"Resident MB before and after each fifth: {megabytes}"
    return f"{count:,} requests, {rate:,.0f} a second: {found}. {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", default=list(TARGETS))
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seconds", type=float, default=4, help="of each timing; 0 for none")
    parser.add_argument("--requests", type=int, default=10_000, help="of the check; 0 for none")
    args = parser.parse_args()
    warnings.simplefilter("ignore", nncli.NncliWarning)
    rates = (f"a second, {n} at once" for n in (1, 8, CLIENTS))
    table = Table("table", "server", "median ms", "99% ms", *rates)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: (args.folder or Path(scratch)) / name for name in args.tables}
        for name, folder in folders.items():
            folder.mkdir(parents=True, exist_ok=True)
            train(name, folder)
        os.sched_setaffinity(0, {CLIENT_CORE})
        for name, folder in folders.items():
            rows = pd.read_csv(DATA / f"{name}.csv").drop(columns=TARGETS[name])
            records = rows.dropna().to_dict("records")
            bodies = [json.dumps({"dataframe_records": [row]}).encode() for row in records]
            ours = "nncli", "serve", folder / "run"
            peer = "mlflow", "models", "serve", "-m", folder / "catboost", "--env-manager", "local"
            for command in (ours, peer) if args.seconds else ():
                with serving(*command) as (port, _):
                    figures = speed(port, bodies, args.seconds)
                times, rates = (f"{x:.2f}" for x in figures[:2]), (f"{x:,.0f}" for x in figures[2:])
                table.add_row(name, command[0], *times, *rates)
            if args.requests:
                cases = mixed_requests(nncli.load(folder / "run"), records)
                with serving(*ours) as (port, process):
                    print(f"{name}, {under_load(port, process, cases, args.requests)}")
    if args.seconds:
        Console().print(table)


if __name__ == "__main__":
    main()
