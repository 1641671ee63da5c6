"""These tests read the limits of cgroups from made-up folders, laid out as Linux lays them out."""

import math
import sys

import pytest

from nncli import resources
from nncli.engine import threads
from nncli.parallel.machine import cores_of, memory_shortage
from nncli.parallel.process_group import SINGLE_PROCESS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX paths")
V2 = "30 24 0:26 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 24 0:27 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 24 0:28 {root} {top}/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
    "34 24 0:30 / {top}/unified rw - cgroup2 cgroup2 rw\n"
)
IN_V1 = "5:memory:{0}\n4:cpu,cpuacct:{0}\n3:cpuset:/other\n0::/\n"
NO_V1_LIMIT = 9223372036854771712


@pytest.fixture
def limits(tmp_path, monkeypatch):
    def forget():
        resources.cpu_quota.cache_clear()
        resources.memory_quota.cache_clear()

    def limits(mounts, own, files, root="/"):
        top = tmp_path / "control groups"
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")
        escaped = str(top).replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=escaped))
        (tmp_path / "cgroup").write_text(own)
        forget()
        return resources.cpu_quota(), resources.memory_quota()

    monkeypatch.setattr(resources, "_PROC", tmp_path)
    yield limits
    forget()


def test_the_tightest_limit_above_the_process_counts(limits):
    files = {"job/memory.max": 1000, "job/step/memory.max": "max", "job/step/task/memory.max": 2000}
    files |= {"job/cpu.max": "max 100000", "job/step/cpu.max": "350000 100000"}
    files |= {"other/memory.max": 1, "other/cpu.max": "100000 100000"}
    assert limits(V2, "0::/job/step/task\n", files) == (3, 1000)


def test_version_1_has_a_tree_for_each_controller(limits):
    files = {"memory/job/memory.limit_in_bytes": 3000}
    files |= {"memory/job/step/memory.limit_in_bytes": NO_V1_LIMIT}
    for folder, quota in (("job", 100_000), ("job/step", -1)):
        files[f"cpu,cpuacct/{folder}/cpu.cfs_quota_us"] = quota
        files[f"cpu,cpuacct/{folder}/cpu.cfs_period_us"] = 50_000
    assert limits(V1, IN_V1.format("/job/step"), files) == (2, 3000)


@pytest.mark.parametrize("own", ["/docker/1f", "/"])
def test_a_container_mounts_only_its_own_part(limits, own):
    files = {"memory/memory.limit_in_bytes": NO_V1_LIMIT}
    files["memory/memory.stat"] = "rss 5\nhierarchical_memory_limit 4000\ntotal_rss 5"
    assert limits(V1, IN_V1.format(own), files, root="/docker/1f") == (math.inf, 4000)


def test_no_cgroups_are_no_limit(limits):
    assert limits("", "", {}) == (math.inf, math.inf)


def test_the_limits_reach_the_cores_the_threads_and_the_memory_check(limits):
    limits(V2, "0::/\n", {"cpu.max": "50000 100000", "memory.max": 10**8})
    assert cores_of(SINGLE_PROCESS) == threads.usable_threads() == 1
    assert memory_shortage(10**8 + 1) and not memory_shortage(10**8)
