"""Tests of the CPU and memory limits that containers and schedulers set."""

from pathlib import Path

import pytest

from cbow_gpu.runtime import machine

from helpers import write_file


@pytest.fixture
def fake_cgroups(monkeypatch):
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_FILE", Path("memberships"))
    monkeypatch.setattr(machine, "CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(machine, "get_allowed_cores", lambda: set(range(8)))


def test_limits_include_ancestor_cgroups(fake_cgroups):
    write_file("memberships", "0::/slurm/job_7/step_0\n")
    for group, limit in ("slurm/job_7/step_0", "max"), ("slurm/job_7", 1000), ("slurm", 9000):
        write_file(f"cgroup/{group}/memory.max", f"{limit}\n"), write_file(f"cgroup/{group}/memory.current", "700\n")
        write_file(f"cgroup/{group}/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n")
    write_file("cgroup/slurm/job_7/step_0/cpu.max", "max 100000\n")
    write_file("cgroup/slurm/cpu.max", "300000 100000\n")
    assert (machine.get_free_memory(), machine.count_usable_cores()) == (600, 3)


def test_limits_support_cgroup_v1(fake_cgroups):
    write_file("memberships", "4:memory:/job\n3:cpu,cpuacct:/job\n")
    for name, content in {"limit_in_bytes": "1000", "usage_in_bytes": "700", "stat": "total_inactive_file 50"}.items():
        write_file(f"cgroup/memory/job/memory.{name}", content)
    write_file("cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1")
    write_file("cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100")
    assert (machine.get_free_memory(), machine.count_usable_cores()) == (350, 8)


def test_count_usable_cores_divides_only_shared_cores(fake_cgroups):
    own_cores, other_cores = set(range(8)), set(range(8, 16))
    layouts = [own_cores, own_cores], [own_cores, other_cores], [own_cores] * 3, [own_cores] * 9
    assert [machine.count_usable_cores(core_sets) for core_sets in layouts] == [4, 8, 2, 1]
