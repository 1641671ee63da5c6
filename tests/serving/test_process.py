"""These tests run `nncli serve` itself: under load, under schemathesis, and as it stops."""

import http.client
import json
import random
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from typer.testing import CliRunner

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")
pytest.importorskip("httpx")

from nncli.cli.main import app
from tests.serving.servers import ROOT, assert_fits_schema, started
from tests.serving.test_invocations import BAD, GOOD, ROW

JSON = {"Content-Type": "application/json"}
BODY = json.dumps({"dataframe_records": [ROW]})


def connect(url):
    return closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30))


def post(connection, body, **headers):
    connection.request("POST", "/invocations", body, JSON | headers)
    return (response := connection.getresponse()).status, response.read()


@pytest.mark.extended
def test_many_clients_get_what_each_gets_alone(shop):
    bodies = [json.dumps({"dataframe_records": [ROW | x]}) for x in [*GOOD[:5] * 6, *GOOD, *BAD]]
    with started(shop) as (_, url):
        with connect(url) as connection:
            alone = {body: post(connection, body) for body in set(bodies)}
            hosts = ["localhost:80", "[::1]:8", "pages.example", "127.0.0.1.pages.example"]
            assert [post(connection, BODY, Host=x)[0] for x in hosts] == [200, 200, 403, 403]
        assert [status for status, _ in alone.values()].count(400) == len(BAD)

        def client(seed):
            with connect(url) as connection:
                sent = random.Random(seed).choices(bodies, k=3)
                return [post(connection, body) == alone[body] for body in sent]

        with ThreadPoolExecutor(32) as pool:
            assert list(pool.map(client, range(32))) == [[True] * 3] * 32


@pytest.mark.extended
@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
def test_a_full_queue_refuses_and_sigterm_finishes_the_rest(shop):
    with started(shop, "--max-queue", 2) as (process, url), ExitStack() as stack:
        *waiting, other = (stack.enter_context(connect(url)) for _ in range(3))
        expected = post(other, BODY)
        for connection in waiting:
            headers = JSON | {"Content-Length": len(BODY), "Expect": "100-continue"}
            connection.request("POST", "/invocations", None, headers)
            assert b"100 Continue" in connection.sock.recv(100)  # so it has been admitted
        assert post(other, BODY)[0] == 429
        other.request("GET", "/ping")
        assert (response := other.getresponse()).status == 200 and response.read()
        process.terminate()
        assert other.sock.recv(1) == b""  # the idle connection is closed first
        for connection in waiting:
            connection.send(BODY.encode())
            assert ((response := connection.getresponse()).status, response.read()) == expected
        assert process.wait(20) == -signal.SIGTERM


@pytest.mark.extended
def test_a_busy_port_is_an_error(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(app, ["serve", str(shop), "--port", port])
    assert result.exit_code == 1 and f"on port {port}" in result.stderr


@pytest.mark.slow
def test_schemathesis_finds_no_fault_in_a_drafted_table(project):
    data = ROOT / "recipes/data/penguins.csv"
    assert CliRunner().invoke(app, ["init", str(data), "--target", "body_mass_g"]).exit_code == 0
    assert_fits_schema(project.train(project.folder / "penguins.yaml", "train.epochs=1").folder)


@pytest.mark.slow
def test_schemathesis_finds_no_fault_in_dates_and_text(shop):
    assert_fits_schema(shop)
