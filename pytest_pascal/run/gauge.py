"""Tells whether some CPUs are equally fast and free at this moment, with pascal-gauge."""

from __future__ import annotations

import array
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_pascal.errors import PascalError
from pytest_pascal.programs import native

GAUGE = native.ROOT / "pascal-gauge"
EVEN = 1.1  # times the fastest CPU's loop. A shared core takes 1.3 to 2 times, and a free one varies by 3%.
LOOKS, BETWEEN_LOOKS = 3, 100e-6  # The last turn's processes and the kernel's workers take a moment to rest.


class Reading(NamedTuple):
    loops: Mapping[int, int]  # nanoseconds on each CPU; none where other processes want the CPUs
    latency: float | None = None  # seconds for a cache line to pass between two of them
    crowding: float | None = None  # the loop's time with all of them busy, over that with one
    intruders: int = 0  # threads of other processes that have no other CPU to go to

    def unevenness(self, cpus: Sequence[int]) -> float:
        """Gives 0 where these are free and as fast as any, and 1 where a run may lose half its speed."""
        if not self.loops:
            return min(2 * max(self.intruders, 1) / len(cpus), 1.0)
        slowness = max(self.loops[cpu] for cpu in cpus) / min(self.loops.values())
        return min(2 * (1 - 1 / slowness), 1.0) if slowness > EVEN else 0.0

    @property
    def is_even(self) -> bool:
        return bool(self.loops) and not self.unevenness(list(self.loops))


class Gauge:
    def __init__(self, cpus: Sequence[int], online: int) -> None:
        """`online`: the CPUs of the whole machine, to which Linux moves others when these are busy."""
        self._cpus, self._spare = cpus, max(online - len(cpus), 0)
        try:
            self._process = subprocess.Popen(
                [GAUGE, *map(str, cpus)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise PascalError(native.STALE) from None
        self._load = os.open("/proc/loadavg", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._load)
        self._process.communicate()

    def read(self) -> Reading:
        if intruders := self._intruders():
            return Reading({}, intruders=intruders)
        assert self._process.stdin
        assert self._process.stdout
        os.write(self._process.stdin.fileno(), b"?")
        *loops, latency, alone = array.array("Q", self._process.stdout.read(8 * (len(self._cpus) + 2)))
        if not all(loops):
            return Reading({})
        return Reading(dict(zip(self._cpus, loops, strict=True)), latency / 1e9 or None, loops[0] / alone)

    def _intruders(self) -> int:
        for _ in range(LOOKS):
            runnable = int(os.pread(self._load, 100, 0).split()[3].partition(b"/")[0])
            if (intruders := runnable - 1 - self._spare) <= 0:  # This thread is one of them.
                return 0
            time.sleep(BETWEEN_LOOKS)
        return intruders
