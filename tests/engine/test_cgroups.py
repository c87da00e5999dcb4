import os

import pytest

import jaxbandits as jb
from jaxbandits.engine import cgroups, devices
from tests.helpers import create_bernoulli_environment

V1_UNLIMITED = 2**63 - 4096
SLURM_V2 = {
    "cgroup": "0::/job/step/task",
    "mountinfo": "1 0 0:1 / /proc rw - proc proc rw\n2 0 0:2 / {root}/v2 rw shared:4 - cgroup2 cgroup2 rw",
    "v2/job/memory.max": 50_000_000,
    "v2/job/memory.current": 40_000_000,
    "v2/job/memory.stat": "file 99\ninactive_file 7000000\nactive_file 3000000",
    "v2/job/cpu.max": "250000 100000",
    "v2/job/step/memory.max": 90_000_000,
    "v2/job/step/memory.current": 1_000_000,
    "v2/job/step/task/memory.max": "max",
    "v2/job/step/task/cpu.max": "max 100000",
}
DOCKER_V2 = {
    "cgroup": "0::/",
    "mountinfo": r"2 0 0:2 / {root}/a\040b ro - cgroup2 cgroup rw",
    "a b/memory.max": "max",
    "a b/memory.high": 30_000_000,
    "a b/memory.current": 10_000_000,
    "a b/cpu.max": "300000 100000",
}
DOCKER_V1 = {
    "cgroup": "4:memory:/docker/a\n3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/",
    "mountinfo": "2 0 0:2 /docker/a {root}/memory ro - cgroup cgroup rw,memory\n"
    "3 0 0:3 /docker/a {root}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
    "4 0 0:2 /other {root}/other ro - cgroup cgroup rw,memory",
    "memory/memory.limit_in_bytes": 50_000_000,
    "memory/memory.usage_in_bytes": 40_000_000,
    "memory/memory.stat": "inactive_file 5\ntotal_inactive_file 10000000",
    "other/memory.limit_in_bytes": 1,
    "cpu/cpu.cfs_quota_us": 150_000,
    "cpu/cpu.cfs_period_us": 50_000,
}


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def write_files(files):
        for name, contents in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{contents}\n".format(root=tmp_path))

    monkeypatch.setattr(cgroups, "_PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return write_files


@pytest.mark.parametrize("files", [SLURM_V2, DOCKER_V2, DOCKER_V1])
def test_the_tightest_limit_applies(files, create_cgroups):
    create_cgroups(files)
    assert (devices.get_free_host_bytes(), devices.count_usable_cores()) == (20_000_000, 3)
    with pytest.raises(MemoryError, match=r"but 20\.0 MB is free"):
        jb.simulate(jb.UCB(), create_bernoulli_environment([0.4, 0.6]), horizon=200, runs=10_000)


@pytest.mark.parametrize(
    "files", [{}, DOCKER_V1 | {"memory/memory.limit_in_bytes": V1_UNLIMITED, "cpu/cpu.cfs_quota_us": -1}]
)
def test_without_limits_the_machine_decides(files, create_cgroups, monkeypatch):
    create_cgroups(files)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 10**11}))
    assert (devices.get_free_host_bytes(), devices.count_usable_cores()) == (10**11, 64)
