"""These tests cover `nncli train`: its output, its run folder and its progress display."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and terminals")


def test_json_is_alone_on_stdout_and_progress_is_plain_lines(nncli, recipe):
    result = nncli("train", recipe, "--json", "--set", "train.epochs=2")
    summary = result.json()
    assert summary["steps"] == 2 * 24 // 8
    assert summary["run"] == str(Path("runs/net"))
    assert {"seconds", "step_ms"} <= summary.keys()
    assert list(summary["metrics"]) == ["train", "valid", "test"]
    epochs = [line for line in result.stderr.splitlines() if line.startswith("epoch")]
    assert [line.split()[1] for line in epochs] == ["1/2", "2/2"]
    assert all(word in epochs[0] for word in ("loss", "rows/s", "left", "label.accuracy"))
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("sets", "command"),
    [
        ([], "predict"),
        (["outputs=null", "loss=cross_entropy(logits, label)"], "evaluate"),
        (["outputs=null", "train=null"], "inspect"),
    ],
)
def test_the_next_command_runs(nncli, recipe, sets, command):
    options = [word for each in sets for word in ("--set", each)]
    last = nncli("train", recipe, "--out=-my [run]", *options).stdout.splitlines()[-1]
    words = shlex.split(last)
    assert words[:3] == ["Next:", "nncli", command]
    assert nncli(*words[2:]).stdout


def test_a_run_is_never_overwritten(nncli, recipe, run):
    before = {file: file.read_bytes() for file in Path(run).iterdir()}
    result = nncli("train", recipe, "--out", run, "--set", "seed=1", status=1)
    assert "holds a run already" in result.stderr
    assert {file: file.read_bytes() for file in Path(run).iterdir()} == before


def test_an_invalid_recipe_leaves_no_folder(nncli, recipe):
    result = nncli("train", recipe, "--set", "train.epohcs=3", status=1)
    assert "--set:1:7" in result.stderr
    assert "did you mean `epochs`?" in result.stderr
    assert not result.stdout and not Path("runs").exists()


def test_a_file_in_the_way_of_the_folder_is_an_error(nncli, recipe):
    assert "rows.csv" in nncli("train", recipe, "--out", "rows.csv", status=1).stderr


ENDLESS = ("--out", "run", "--json", "--set", "train.epochs=2000000", "--set", "engine=numpy")


def wait_for_an_epoch(process):
    log = Path("run/metrics.jsonl")
    while not (log.exists() and log.stat().st_size):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.02)


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_model_even_if_no_one_reads_progress(nncli, spawn, recipe, number):
    process = spawn("train", recipe, *ENDLESS)
    process.stderr.close()
    wait_for_an_epoch(process)
    process.send_signal(number)
    assert json.load(process.stdout)["signal"] == number
    assert process.wait() == 128 + number
    assert nncli("evaluate", "run", "--json").json()["rows"] == 12


@pytest.mark.extended
@posix_only
def test_a_terminal_gets_a_live_bar_and_its_cursor_back(spawn, recipe):
    ours, theirs = os.openpty()
    process = spawn("train", recipe, "--json", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
    assert json.load(process.stdout)["steps"] == 60
    assert all(word in shown for word in (b"epoch 20/20", b"rows/s", b"left", b"label.accuracy"))
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
