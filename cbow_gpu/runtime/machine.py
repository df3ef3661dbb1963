"""The CPU and memory limits of this process, which a container or a Slurm job may set below the machine's capacity."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUP_MEMBERSHIP_FILE, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def count_usable_cores(local_core_sets: list[set[int]] | None = None) -> int:
    """Return the number of cores available to this process, given its CPU affinity and cgroup quotas.

    `local_core_sets` has the allowed cores of each of the job's processes on this machine, including this one.
    """
    own_cores = get_allowed_cores()
    local_core_sets = local_core_sets or [own_cores]
    fair_core_count = sum(1 / max(sum(core in cores for cores in local_core_sets), 1) for core in own_cores)
    return max(1, int(min([fair_core_count, *(quota / len(local_core_sets) for quota in _iter_cpu_quotas())]) + 1e-6))


def get_free_memory() -> int:
    """Return the available memory in bytes. It includes the page cache, which is reclaimed before an OOM kill."""
    import psutil

    free_sizes = [psutil.virtual_memory().available]
    for cgroup in _iter_cgroups("memory"):
        for limit_file, usage_file in (
            ("memory.max", "memory.current"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
        ):
            with suppress(OSError, ValueError):  # the other cgroup version, or no limit
                unused_bytes = int((cgroup / limit_file).read_text()) - int((cgroup / usage_file).read_text())
                free_sizes.append(unused_bytes + _read_page_cache_size(cgroup))
    return min(free_sizes)


def _read_page_cache_size(cgroup: Path) -> int:
    stat = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
    return sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in ("active_file", "inactive_file"))


def _iter_cpu_quotas() -> Iterator[float]:
    """Yield the CPU quota of each enclosing cgroup that has one, in cores."""
    for cgroup in _iter_cgroups("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
                if quota > 0:
                    yield quota / period


def _iter_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's v1 or v2 cgroup for `controller` and of all its ancestors."""
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines() if CGROUP_MEMBERSHIP_FILE.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own_cgroup = PurePosixPath(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / cgroup for cgroup in (own_cgroup, *own_cgroup.parents))
