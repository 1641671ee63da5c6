"""Runs are logged to a real MLflow server on this machine, and read back with its client."""

import hashlib
import http.server
import json
import os
import re
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
mlflow = pytest.importorskip("mlflow")
pytest.importorskip("sqlalchemy")  # the server needs all of MLflow

import pandas  # noqa: E402

import nncli  # noqa: E402
from nncli.diagnostics import NncliError  # noqa: E402
from nncli.storage.run_folder import read_trials  # noqa: E402
from nncli.tracking import sender  # noqa: E402
from tests.tracking.conftest import (  # noqa: E402
    PLAIN,
    Killed,
    at_epoch,
    curve,
    interrupt,
    kill,
    run,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="uses process groups")]
TRACK = ["mlflow"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--host", "127.0.0.1", "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    env = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def client(server, monkeypatch, request):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    monkeypatch.setattr(sender, "_LAST_RETRY_SECONDS", 0)
    return mlflow.MlflowClient(server)


def runs(client):
    """The runs of this test's experiment, by their distinct names."""
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    found = client.search_runs([experiment.experiment_id])
    named = {each.info.run_name: each for each in found}
    assert len(named) == len(found)
    return named


def points(client, logged, name):
    return sorted((x.step, x.value) for x in client.get_metric_history(logged.info.run_id, name))


def statuses(client):
    return {name: each.info.status for name, each in runs(client).items()}


def test_a_run_has_its_settings_curves_scores_and_model(recipe, columns, client, capsys):
    summary = run("train", recipe, TRACK, *PLAIN)
    assert not summary["warnings"] and not capsys.readouterr().out
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ
    assert statuses(client) == {"run": "FINISHED"}
    logged = client.get_run(summary["mlflow"])
    assert logged.data.params["train.optimizer.lr"] == "0.03"
    assert points(client, logged, "valid/loss") == curve("run", "valid", "loss")
    assert logged.data.metrics["final/test/loss"] == summary["metrics"]["test"]["loss"]

    model = mlflow.pyfunc.load_model(f"runs:/{summary['mlflow']}/model")
    given = {"x": columns["x"][:5]}
    expected = nncli.load("run").predict(given)
    assert model.predict(given).to_dict("list") == {x: y.tolist() for x, y in expected.items()}
    run("train", recipe, [], *PLAIN, out="untracked")
    uploaded = Path(client.download_artifacts(summary["mlflow"], "model/model.safetensors", "."))
    assert uploaded.read_bytes() == Path("untracked/model.safetensors").read_bytes()


def test_no_secret_or_row_is_logged_and_any_name_is_taken(project, client, monkeypatch):
    random = np.random.default_rng(0)
    frame = pandas.DataFrame({"a": random.normal(size=40), "größe ($)": random.normal(size=40)})
    frame["words"] = [f"PRIVATE{number}" for number in range(40)]
    table = frame.to_csv(index=False).encode()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(table)

    monkeypatch.setenv("NNCLI_CACHE", str(project.folder / "cache"))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        url = f"http://me:S3CRET@127.0.0.1:{files.server_port}/S3CRET/t.csv?key=S3CRET"
        nodes = {f"n{x}": {"type": "dense", "units": 1} for x in range(40)}
        recipe = {
            "data": {
                "train": {"url": url, "sha256": hashlib.sha256(table).hexdigest()},
                "split": {"folds": 2},
                "missing": ["x" * 7000],
                "fields": {
                    "a": {"type": "features", "columns": ["a"]},
                    "words": {"type": "tokens", "unit": "char", "length": 10},
                    "y": {"type": "number", "column": "größe ($)"},
                },
            },
            "model": {"n" * 300: {"type": "dense", "from": "a", "units": 1}, **nodes},
            "outputs": {"y": "n39"},
            "train": {"epochs": 1},
            "engine": "numpy",
        }
        summary = run("train", project.recipe(recipe), TRACK, html=True)
        files.shutdown()
    assert not summary["warnings"]
    assert all(x in Path("run/report.html").read_text("utf-8") for x in ("S3CRET", "PRIVATE"))
    Path("run/rows.csv").write_bytes(table)
    run("train", Path("net.yaml"), TRACK, html=True, resume=True)

    logged = runs(client)["run"]
    assert len(logged.data.params) > 100 and len(logged.data.params["data.missing"]) == 6000
    assert "S3CRET" not in str(runs(client))
    Path("got").mkdir()
    client.download_artifacts(summary["mlflow"], "", "got")
    got = {x.name: x.read_bytes() for x in Path("got").rglob("*") if x.is_file()}
    assert got.keys() == {"MLmodel", "model.safetensors", "recipe.yaml", "report.html"}
    assert [name for name, x in got.items() if b"S3CRET" in x or b"PRIVATE" in x] == []
    assert all(x in got["report.html"] for x in (b"Scores", b"Learning curves", b"/.../t.csv"))
    predicted = mlflow.pyfunc.load_model("got/model").predict(frame[5:])
    assert predicted["y"].tolist() == nncli.load("run").predict(frame[5:])["y"].tolist()
    assert predicted.index.tolist() == list(range(5, 40))


def test_a_frame_stays_out_and_its_model_needs_no_run_folder(project, client):
    frame = pandas.DataFrame({"a": np.arange(40.0), "y": np.arange(40.0) % 7})
    recipe = {
        "data": {
            "split": {"folds": 2},
            "fields": {"x": {"type": "features"}, "y": {"type": "number"}},
        },
        "model": {"out": {"type": "dense", "units": 1}},
        "outputs": {"y": "out"},
        "train": {"epochs": 1},
    }
    expected = nncli.train(recipe, "run", data=frame, track="mlflow").predict(frame)["y"]
    logged = runs(client)["run"]
    assert Path("run", logged.data.params["data.train"]).is_file()
    assert "data.train" not in logged.data.tags
    names = {each.path for each in client.list_artifacts(logged.info.run_id)}
    assert names == {"model", "recipe.yaml", "report.html"}
    shutil.rmtree("run")
    model = mlflow.pyfunc.load_model(f"runs:/{logged.info.run_id}/model")
    assert model.predict(frame)["y"].tolist() == expected.tolist()


def test_a_resumed_run_continues_without_doubled_points(recipe, client):
    sets = (*PLAIN, "train.checkpoint_every=6")
    with pytest.raises(Killed):
        run("train", recipe, TRACK, *sets, on=at_epoch(4, kill))
    run("train", recipe, TRACK, *sets, resume=True, on=at_epoch(5, interrupt))
    assert statuses(client) == {"run": "KILLED"}
    assert not run("train", recipe, TRACK, *sets, "train.epochs=8", resume=True)["warnings"]
    logged = runs(client)["run"]
    assert logged.info.status == "FINISHED"
    assert points(client, logged, "valid/loss") == curve("run", "valid", "loss")
    assert (logged.data.params["train.epochs"], logged.data.tags["train.epochs"]) == ("6", "8")

    client.delete_run(logged.info.run_id)
    run("train", recipe, TRACK, *sets, "train.epochs=8", resume=True)
    assert points(client, runs(client)["run"], "valid/loss") == curve("run", "valid", "loss")


def test_folds_are_child_runs(recipe, client):
    run("train", recipe, TRACK, "train.epochs=10", on=at_epoch(1, interrupt_once()))
    assert statuses(client)["run"] == "KILLED" and "RUNNING" not in statuses(client).values()
    summary = run("train", recipe, TRACK, "train.epochs=10", resume=True)
    assert statuses(client) == dict.fromkeys(["run", "fold-0", "fold-1", "fold-2"], "FINISHED")
    for fold in range(3):
        child = runs(client)[f"fold-{fold}"]
        assert child.data.tags["mlflow.parentRunId"] == summary["mlflow"]
        assert points(client, child, "valid/loss") == curve(f"run/folds/{fold}", "valid", "loss")


def interrupt_once():
    waiting = [interrupt]
    return lambda: waiting and waiting.pop()()


def test_trials_are_child_runs(recipe, client):
    run("search", recipe, TRACK, *PLAIN, "search.trials=2")
    summary = run("search", recipe, TRACK, *PLAIN, "search.trials=4", resume=True)
    logged = runs(client)
    assert len(logged) == 5 and not summary["warnings"]
    assert logged["run"].data.tags["nncli.best_trial"] == str(summary["best"]["trial"])
    assert len(points(client, logged["run"], "search/score")) == 4
    for trial in read_trials(Path("run")):
        child = logged[f"trial-{trial['trial']}"]
        assert child.data.tags["mlflow.parentRunId"] == summary["mlflow"]
        assert child.data.params == {key: str(x) for key, x in trial["settings"].items()}
        assert child.data.metrics["final/score"] == trial["score"]
        assert len(points(client, child, "valid/loss")) == 6 and child.info.status == "FINISHED"


def test_a_given_run_is_used_once_and_an_active_one_is_the_parent(recipe, client, monkeypatch):
    experiment = client.create_experiment(os.environ["MLFLOW_EXPERIMENT_NAME"])
    monkeypatch.setenv("MLFLOW_RUN_ID", client.create_run(experiment, run_name="given").info.run_id)
    with pytest.raises(NncliError):
        run("train", recipe, TRACK, *PLAIN, "train.optimizer={type: sgd, lr: 1e30}", out="bad")
    with mlflow.start_run(run_name="outer") as outer:
        run("train", recipe, TRACK, *PLAIN)
        assert statuses(client) == {"given": "FAILED", "outer": "RUNNING", "run": "FINISHED"}
    assert runs(client)["run"].data.tags["mlflow.parentRunId"] == outer.info.run_id


def test_set_experiment_comes_before_the_name_in_the_environment(recipe, client, monkeypatch):
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)  # to undo both
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")
    chosen = mlflow.set_experiment("chosen").experiment_id
    logged = client.get_run(run("train", recipe, TRACK, *PLAIN)["mlflow"])
    assert logged.info.experiment_id == chosen


def test_only_rank_0_logs(recipe, client, start):
    sets = [word for each in (*PLAIN, "parallel.workers=2") for word in ("--set", each)]
    done = start("train", recipe, *sets, "--track", "mlflow", "--json", "--out", "run", ranks=2)
    summary = json.loads(done.finish().out)
    assert statuses(client) == {"run": "FINISHED"} and summary["workers"] == 2
    assert points(client, client.get_run(summary["mlflow"]), "lr")[-1] == (18, 0.03)


@pytest.mark.parametrize("problem", ["refused", "gave no answer"])
def test_a_server_that_is_down_gives_one_warning(recipe, client, monkeypatch, problem):
    with socket.socket() as down, monkeypatch.context() as patch:
        down.bind(("127.0.0.1", 0))
        if problem != "refused":
            down.listen()
            patch.setattr(sender, "_SILENT_SECONDS", 0.5)
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:S3CRET@127.0.0.1:{down.getsockname()[1]}")
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "lost")
        (warning,) = run("train", recipe, TRACK, *PLAIN)["warnings"]
    assert problem in warning and "S3CRET" not in warning
    run("train", recipe, TRACK, *PLAIN, resume=True)
    assert points(client, runs(client)["run"], "valid/loss") == curve("run", "valid", "loss")


@pytest.fixture
def proxy(server, client, monkeypatch):
    """Stands before the server. It gives each request to its `passes`, and may drop it."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            address = "127.0.0.1", int(server.rpartition(":")[2])
            with suppress(OSError), socket.create_connection(address) as behind:
                while True:
                    source = select.select([self.request, behind], [], [])[0][0]
                    if not (data := source.recv(1 << 16)) or not own.passes(data):
                        return
                    (self.request if source is behind else behind).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as own:
        own.daemon_threads, own.passes = True, lambda _: True
        threading.Thread(target=own.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{own.server_address[1]}")
        yield own
        own.shutdown()


def test_a_slow_upload_finishes(recipe, client, proxy, monkeypatch):
    monkeypatch.setattr(sender, "_SILENT_SECONDS", 4)
    proxy.passes = lambda data: not time.sleep(5 * bool(re.match(rb"PUT \S+safetensors", data)))
    summary = run("train", recipe, TRACK, *PLAIN)
    assert not summary["warnings"] and statuses(client) == {"run": "FINISHED"}
    assert len(client.list_artifacts(summary["mlflow"], "model")) == 2


def test_a_server_that_dies_midway_gets_the_rest_on_resuming(recipe, client, proxy):
    died = threading.Event()

    def passes(data):
        if b"log-batch" in data:
            died.set()
        return not died.is_set()

    proxy.passes = passes
    first = run("train", recipe, TRACK, *PLAIN, on=at_epoch(3, died.wait))
    assert len(first["warnings"]) == 1 and first["steps"] == 18
    proxy.passes = lambda _: True
    assert run("train", recipe, TRACK, *PLAIN, resume=True)["mlflow"] == first["mlflow"]
    logged = runs(client)["run"]
    assert logged.info.status == "FINISHED" and logged.data.params["train.epochs"] == "6"
    assert points(client, logged, "valid/loss") == curve("run", "valid", "loss")


def test_a_wrong_address_is_an_error_before_training_and_telemetry_is_off(recipe, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "htp://me:S3CRET@127.0.0.1")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    with pytest.raises(NncliError, match="set MLFLOW_TRACKING_URI") as error:
        run("train", recipe, TRACK)
    assert "S3CRET" not in str(error.value) and not Path("run").exists()
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
