"""This module has the fixtures that all tests share."""

import gc
import os
import sys

# ruff: noqa: E402 (these settings precede the imports that they act on)
# Every worker of pytest, and many tests, start Python anew. Each would compile all that it imports.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# OpenBLAS's idle threads would spin on the cores of pytest's other workers.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import pytest

from nncli import layers  # noqa: F401 (they fill the registry)
from nncli.model.layer_types import plugins
from nncli.model.layer_types.base import LAYERS
from tests.helpers import Project, shrink_blocks

gc.set_threshold(100_000)  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # the modules and tests stay to the end, so no collection need look at them


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(request, tmp_path_factory):
    """One folder that outlives the session, so that each fused kernel compiles once."""
    cache = getattr(request.config, "cache", None)  # absent under `-p no:cacheprovider`
    folder = cache.mkdir("nncli") if cache else tmp_path_factory.mktemp("nncli")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNCLI_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def no_fsync():
    """No test can cut the power, so none need wait for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def no_plugins(monkeypatch):
    """For a test that loads plug-ins: it starts with none, and leaves none behind."""
    built_in = dict(LAYERS)
    monkeypatch.setattr(plugins, "_modules", {})
    plugins.load_installed.cache_clear()
    yield
    LAYERS.clear()
    LAYERS.update(built_in)


@pytest.fixture
def small_blocks(monkeypatch, tmp_path):
    """Treat a few dozen rows as large data, with a cache of its own, whose folder is returned."""
    shrink_blocks(monkeypatch)
    monkeypatch.setenv("NNCLI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
