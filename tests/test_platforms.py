"""These tests cover what differs on Windows, on macOS and in hardened services.

Most imitate the difference, so that they run everywhere. `.ci/wine` runs them on Windows' Python.
"""

import os
import shutil
import subprocess
import sys
import threading
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from packaging.requirements import Requirement

from nncli import api
from nncli.cli import main, terminal
from nncli.engine import threads
from nncli.parallel.machine import memory_shortage
from nncli.sources.mapped_tensors import only_mapped
from nncli.storage import atomic_files, file_format

ROOT = Path(__file__).parents[1]
LINE = """
data: {train: data.npz, fields: {x: {type: number}}}
model: {w: {type: param, init: 1}}
loss: (w - x)**2
train: {steps: 3, batch: 4}
"""


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("predict run *.csv", "predict run *.csv"),
        (
            "validate *.yaml --set train.batch=$PATH",
            "validate a.yaml b.yaml --set train.batch=$PATH",
        ),
        ("train ~/a.yaml", "train HOME/a.yaml"),
    ],
)
def test_windows_expands_wildcards_only_for_many_paths(project, monkeypatch, typed, meant):
    for name in ("a.csv", "b.csv", "a.yaml", "b.yaml"):
        Path(name).touch()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, "HOME")
    given, argv = [], ["nncli", *typed.split()]
    monkeypatch.setattr(main, "sys", SimpleNamespace(platform="win32", argv=argv, stdout=None))
    monkeypatch.setattr(main, "gc", SimpleNamespace(set_threshold=int, freeze=int))
    monkeypatch.setattr(main, "app", lambda words, **_: given.extend(words))
    main.main()
    assert given == meant.split()


def test_a_suggested_command_is_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(terminal, "sys", SimpleNamespace(platform="win32"))
    assert terminal.shell_word(r"runs\net") == r"runs\net"
    assert terminal.shell_word(r"my runs\net") == r'"my runs\net"'


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    (path := tmp_path / "checkpoint").write_bytes(b"old")
    reader, rename = path.open("rb"), Path.replace

    def as_on_windows(draft, target):
        if not reader.closed:
            threading.Thread(target=reader.close).start()
            raise PermissionError
        rename(draft, target)

    if sys.platform == "win32":
        threading.Timer(0.2, reader.close).start()
    else:
        monkeypatch.setattr(atomic_files, "sys", SimpleNamespace(platform="win32"))
        monkeypatch.setattr(Path, "replace", as_on_windows)
    atomic_files.write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_run_from_windows_finds_the_base_that_moved_with_it(project):
    stored = shutil.copytree(ROOT / "tests/storage/format_3", project.folder / "moved")
    run, rows = stored / "finished", stored / "rows.jsonl"
    wanted = api.predict(run, rows, probabilities=True)
    tensors, entries = file_format.read_versioned(run / "model.safetensors")
    metadata, source = entries["nncli"], r"D:\models\base"
    for path, tensor in only_mapped(tensors).items():
        metadata["recipe"] = metadata["recipe"].replace(tensor.file.source, source)
        tensors[path] = replace(tensor, file=replace(tensor.file, source=source))
    assert source in metadata["recipe"]
    file_format.write_versioned(run / "model.safetensors", "nncli", tensors, metadata)
    np.testing.assert_equal(api.predict(run, rows, probabilities=True), wanted)


def test_the_memory_has_a_size():
    assert memory_shortage(10**15) and not memory_shortage(10**8)


def test_kernels_get_threads_where_no_blas_is_seen(monkeypatch):
    nothing = threads._blas().select(user_api=[])
    monkeypatch.setattr(threads, "_blas", lambda: nothing)
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threads.thread_limit():
        assert threads.THREAD_POOL.get().threads == 8
    with threads.thread_limit(2):
        assert threads.usable_threads() == 2
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads.usable_threads() == 3


def allowed(extra, version, **machine):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    needs = map(Requirement, extras[extra])
    return all(version in x.specifier for x in needs if not x.marker or x.marker.evaluate(machine))


def test_intel_macs_get_the_last_llvmlite_with_a_wheel():
    intel = {"sys_platform": "darwin", "platform_machine": "x86_64"}
    assert allowed("fast", "0.45.1", **intel) and not allowed("fast", "0.46.0", **intel)
    assert allowed("fast", "0.46.0", sys_platform="darwin", platform_machine="arm64")


def test_every_allowed_pillow_reads_avif(project):
    assert not allowed("images", "11.2.1")  # its wheels leave the codec out
    image = pytest.importorskip("PIL.Image")
    for name, grey in (("dark", 20), ("light", 230)):
        Path("pictures", name).mkdir(parents=True)
        image.new("RGB", (8, 8), (grey,) * 3).save(Path("pictures", name, "a.avif"))
    recipe = """
    data:
      train: pictures
      split: {valid: 0}
      fields: {image: {type: image}, label: {type: category}}
    model: {flat: {type: flatten}, logits: {type: dense, units: 2}}
    outputs: {label: logits}
    train: {steps: 1}
    engine: numpy
    """
    assert project.train(recipe).summary["rows"]["train"] == 2


# prctl(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN) is what systemd's MemoryDenyWriteExecute calls.
HARDENED = """
import ctypes, sys
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):
    sys.exit(77)
import nncli
from nncli.engine import cost_model
cost_model._SECONDS_TO_COMPILE = 0
print(nncli.train("net.yaml").summary["engine"], flush=True)
nncli.load("kernels").predict({"x": [1.0]})
from nncli.cli.main import main
main()
"""


@pytest.mark.extended
@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_without_executable_memory_auto_avoids_kernels_and_fused_says_why(project):
    pytest.importorskip("llvmlite")
    project.data(x=np.arange(8.0))
    project.train(LINE, "engine=fused", "outputs={y: w * x}", out="kernels")
    words = ["train", project.recipe(LINE), "--out", "run", "--set", "engine=fused"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    job = subprocess.run(
        [sys.executable, "-c", HARDENED, *words], env=env, capture_output=True, text=True
    )
    if job.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert (job.returncode, job.stdout) == (1, "numpy\n"), job.stderr
    assert "needs executable memory" in job.stderr and not Path("run").exists()
