import pytest

from tests.helpers import Project


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(request, tmp_path_factory):
    """One folder that outlives the session, so that each fused kernel compiles once."""
    cache = getattr(request.config, "cache", None)  # absent under `-p no:cacheprovider`
    folder = cache.mkdir("nncli") if cache else tmp_path_factory.mktemp("nncli")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNCLI_CACHE", str(folder))
        yield folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
