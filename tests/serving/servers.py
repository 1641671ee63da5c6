"""These helpers start a server for a run: as a process on 127.0.0.1, or inside the test's own."""

import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

from nncli import api
from nncli.api.results import open_run
from nncli.serving.application import application
from nncli.serving.limits import RequestLimits
from nncli.serving.model_thread import ModelThread

ROOT = Path(__file__).parents[2]
LIMITS = RequestLimits(megabytes=1, rows=300, megapixels=1, tokens=300, queue=8)


@contextmanager
def started(run, *options):
    """Yield the process and its URL."""
    command = [sys.executable, "-m", "nncli", "serve", run, "--port", "0", *map(str, options)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            said = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield process, url[0]
        finally:
            process.kill()
        said = process.stderr.read()
        assert "Traceback" not in said, said


@contextmanager
def served(run, **limits):
    """Yield a client, whose `model` is the server's."""
    limits = replace(LIMITS, **limits)
    with (
        closing(ModelThread(open_run(Path(run), api.Overrides(), print), limits)) as model,
        TestClient(application(model, "tiny", limits)[0]) as client,
    ):
        client.model = model
        yield client


def assert_fits_schema(run):
    """Let schemathesis test the server by its own schema, with all checks."""
    pytest.importorskip("schemathesis")
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as x; x()", "run"]
    options = ["--checks", "all", "--max-examples", "30", "--seed", "1"]
    with started(run) as (_, url):
        result = subprocess.run(
            [*command, f"{url}/openapi.json", *options],
            capture_output=True,
            text=True,
            env=os.environ | {"DO_NOT_TRACK": "1"},
            cwd=Path(run).parent,
        )
    assert result.returncode == 0, result.stdout


def invoke(client, records, **params):
    body = {"dataframe_records": records} | ({"params": params} if params else {})
    return client.post("/invocations", json=body)


def assert_same(response, expected):
    """Compare a response with the columns of `Run.predict`."""
    assert response.status_code == 200, response.text
    rows = response.json()["predictions"]
    assert list(rows[0]) == list(expected)
    for name, column in expected.items():
        found = [row[name] for row in rows]
        if column.dtype.kind == "f":
            np.testing.assert_allclose(found, column, rtol=1e-4, atol=1e-5)
        elif "probability" in name:  # lists of any length
            np.testing.assert_allclose(np.concatenate(found), np.concatenate(column), rtol=1e-4)
        else:
            assert found == column.tolist()


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["message"]
