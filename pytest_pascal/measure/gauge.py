"""Tells whether some CPUs are equally fast and free at this moment, with pascal-gauge."""

from __future__ import annotations

import array
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_pascal.errors import PascalError
from pytest_pascal.kernels import native

GAUGE = native.ROOT / "pascal-gauge"
EVEN = 1.1  # times the fastest CPU's loop. A shared core takes 1.3 to 2 times, and a free one varies by 3%.
LOOKS, BETWEEN_LOOKS = 3, 100e-6  # The last turn's processes and the kernel's workers take a moment to rest.


class Reading(NamedTuple):
    loops: Mapping[int, int]  # nanoseconds on each CPU; none where other processes want the CPUs
    latency: float | None = None  # seconds for a cache line to pass between two of them

    def suits(self, cpus: Sequence[int]) -> bool:
        """Whether these are free, and as fast as any."""
        return bool(self.loops) and max(self.loops[cpu] for cpu in cpus) <= EVEN * min(self.loops.values())

    @property
    def is_even(self) -> bool:
        return self.suits(list(self.loops))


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
        if not self._are_free():
            return Reading({})
        assert self._process.stdin
        assert self._process.stdout
        os.write(self._process.stdin.fileno(), b"?")
        *loops, latency = array.array("Q", self._process.stdout.read(8 * (len(self._cpus) + 1)))
        return Reading(dict(zip(self._cpus, loops, strict=True)) if all(loops) else {}, latency / 1e9 or None)

    def _are_free(self) -> bool:
        for _ in range(LOOKS):
            runnable = int(os.pread(self._load, 100, 0).split()[3].partition(b"/")[0])
            if runnable - 1 <= self._spare:  # This thread is one of them.
                return True
            time.sleep(BETWEEN_LOOKS)
        return False
