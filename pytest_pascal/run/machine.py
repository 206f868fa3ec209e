"""Which CPUs can be used, in what order, and why no more."""

from __future__ import annotations

import functools
import itertools
import math
import os
import platform
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_pascal.model import Hardware
from pytest_pascal.programs.toolchain import processor

SAME_KIND = 0.85  # cores within this share of the fastest count as one kind
NO_LIMIT = 1 << 60  # bytes; version 1 of cgroups writes a number above this


@dataclass(frozen=True)
class Machine:
    cpus: tuple[int, ...]  # the physical cores of the fastest kind, then other cores, then SMT siblings
    alike: int  # how many of them are in the first group
    physical: int
    quota: float | None = None
    online: int = 0
    nodes: int = 1
    hardware: Hardware = field(default_factory=Hardware)

    @property
    def usable(self) -> int:
        return len(self.cpus) if self.quota is None else max(1, min(len(self.cpus), math.floor(self.quota)))

    @property
    def cores(self) -> int:
        """Counts up to this can be expected to scale."""
        return min(self.usable, self.alike)

    def why_no_more(self) -> str:
        if self.usable < len(self.cpus):
            return f"a cgroup quota allows {self.quota:g} CPUs"
        if len(self.cpus) < self.online:
            return f"the affinity mask allows {len(self.cpus)} of {self.online} CPUs"
        return f"the machine has {len(self.cpus)} CPU{'s' * (len(self.cpus) != 1)}"

    def caveat(self, count: int) -> str | None:
        """Says why a count that fits says little about the code."""
        if count <= self.alike or count > self.usable:
            return None
        return "shares physical cores (SMT)" if count > self.physical else "mixes fast and slow cores"

    def pick(self, count: int, turn: int) -> tuple[int, ...]:
        """Gives the CPUs for one run.

        Turns rotate over equal cores, so that a slow one is not always the same run's."""
        if count >= self.alike:
            return self.cpus[:count]
        return tuple(self.cpus[(turn * count + offset) % self.alike] for offset in range(count))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cpu_list(text: str) -> set[int]:
    spans = [piece.split("-") for piece in text.split(",") if piece]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _limit(folder: Path) -> float | None:
    quota, _, period = _read(folder / "cpu.max").partition(" ")
    if not quota:
        quota, period = _read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() and int(period) else None


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Gives the folders of this process's cgroup and of those above it, in version 1 or 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for mount in {controllers, controller} if controllers else {"", "unified"}:
            yield from (root / "sys/fs/cgroup" / mount / folder for folder in (group, *group.parents))


def _quota(root: Path) -> float | None:
    return min(filter(None, map(_limit, _cgroups(root, "cpu"))), default=None)


def _kernel() -> str:
    # platform.platform() would start a process.
    return f"{platform.system()}-{platform.release()}-{platform.machine()}"


def detect(root: Path = Path("/"), allowed: set[int] | None = None) -> Machine:
    allowed = allowed or os.sched_getaffinity(0)
    folder = root / "sys/devices/system/cpu"
    efficient = _cpu_list(_read(root / "sys/devices/cpu_atom/cpus"))
    speeds = {}
    firsts: list[int] = []
    siblings: list[int] = []
    for cpu in sorted(allowed):
        capacity = _read(folder / f"cpu{cpu}/cpu_capacity") or _read(
            folder / f"cpu{cpu}/cpufreq/cpuinfo_max_freq"
        )
        speeds[cpu] = float(capacity or 1) / (2 if cpu in efficient else 1)
        shared = _cpu_list(_read(folder / f"cpu{cpu}/topology/thread_siblings_list")) & allowed
        (firsts if cpu == min(shared, default=cpu) else siblings).append(cpu)
    fast = [cpu for cpu in firsts if speeds[cpu] >= SAME_KIND * max(speeds.values())]
    others = [cpu for cpu in firsts if cpu not in fast]
    sizes = [_read(path).removesuffix("K") for path in folder.glob(f"cpu{fast[0]}/cache/index*/size")]
    cache = max((int(size) << 10 for size in sizes if size.isdigit()), default=0)
    return Machine(
        cpus=(*fast, *others, *siblings),
        alike=len(fast),
        physical=len(firsts),
        quota=_quota(root),
        online=len(_cpu_list(_read(folder / "online"))),
        nodes=int(os.environ.get("SLURM_JOB_NUM_NODES") or 1),
        hardware=Hardware(processor()[0], platform.machine(), len(fast), platform.node(), _kernel(), cache),
    )


def available_bytes() -> int:
    """Gives the memory that can still be had, on the machine and within this process's cgroups."""
    left = [_sizes(Path("/proc/meminfo")).get("MemAvailable:", 1 << 50) << 10]
    for limit, used, statistics in _memory_cgroups():
        sizes = _sizes(statistics)
        reclaimable = sizes.get("total_inactive_file", sizes.get("inactive_file", 0))
        left.append(limit - int(_read(used) or 0) + reclaimable)
    return min(left)


def _sizes(file: Path) -> dict[str, int]:
    return {name: int(size) for name, size, *_ in map(str.split, _read(file).splitlines())}


@functools.cache
def _memory_cgroups() -> list[tuple[int, Path, Path]]:
    """Lists the limit of each that has one, and its files of use and of statistics."""
    found = []
    for folder in _cgroups(Path("/"), "memory"):
        for limit, used in (
            ("memory.max", "memory.current"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
        ):
            if (text := _read(folder / limit)).isdigit() and int(text) < NO_LIMIT:
                found.append((int(text), folder / used, folder / "memory.stat"))
    return found


def busy_seconds(cpus: Collection[int]) -> tuple[float, float]:
    """Gives since boot: what processes here ran, and what a hypervisor gave to other guests."""
    names = {f"cpu{cpu}".encode() for cpu in cpus}
    with open("/proc/stat", "rb") as stat:
        rows = [line.split() for line in itertools.takewhile(lambda line: line.startswith(b"cpu"), stat)]
    rows, per_second = [row for row in rows if row[0] in names], os.sysconf("SC_CLK_TCK")
    busy = sum(int(field) for row in rows for field in (*row[1:4], *row[6:8]))
    return busy / per_second, sum(int(row[8]) for row in rows) / per_second


@functools.cache
def cycle_counter_is_safe() -> bool:
    """Gives the kernel keeps time by the TSC only where it is steady and the same on all CPUs."""
    source = _read(Path("/sys/devices/system/clocksource/clocksource0/current_clocksource"))
    return platform.machine() == "x86_64" and source == "tsc"
