"""Follows the speed of a run's CPUs while it runs, with pascal-gauge."""

from __future__ import annotations

import contextlib
import math
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pytest_pascal.errors import PascalError
from pytest_pascal.extrapolation.survey_pace import Speeds
from pytest_pascal.kernels import native
from pytest_pascal.trace.arrays import Floats
from pytest_pascal.trace.events import NANOSECOND

GAUGE = native.ROOT / "pascal-gauge"
GAUGE_VERSION = 2  # of time_the_loop in gauge.c
MOST_CPUS = 4  # MAX_CPUS in gauge.c. Each could hold a whole team up once more
FEWEST_SAMPLES = 2  # a CPU keeps its speed for some milliseconds
# Nanoseconds between the first samples. One takes under 1% of the first period; a replay takes that out.
PERIOD, REPLAY_PERIOD = 5_000_000, 1_000_000


class Pace(NamedTuple):
    """Seconds of the gauge's loop, averaged as speeds. The fields of a Run."""

    gauge: float | None = None
    slowest_gauge: float | None = None


class Gauge:
    """Its samples are there once `running` has ended."""

    def __init__(self, cpus: Sequence[int], period: int = PERIOD) -> None:
        self._period = period
        self._cpus = cpus[:: math.ceil(len(cpus) / MOST_CPUS) or 1]
        self._rows = np.zeros((0, 1 + len(self._cpus)), np.int64)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if not self._cpus:
            yield
            return
        argv = [str(GAUGE), str(self._period), *map(str, self._cpus)]
        try:
            process = subprocess.Popen(
                argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        except FileNotFoundError:
            raise PascalError(native.STALE) from None
        with process:
            assert process.stdout
            process.stdout.read(1)
            yield
            rows = np.frombuffer(process.communicate()[0], np.int64).reshape(-1, self._rows.shape[1])
        self._rows = rows[rows.all(axis=1)]

    def speeds(self, start: int) -> Speeds:
        """`start` is the run's, in monotonic nanoseconds."""
        speeds = 1 / (self._rows[:, 1:] * NANOSECOND)
        times = (self._rows[:, 0] - start).astype(float) * NANOSECOND
        return Speeds(
            times, speeds.sum(axis=1) / (len(self._cpus) or 1), speeds.min(axis=1, initial=math.inf)
        )

    def pace(self, start: int, counted: Callable[[Floats], Floats]) -> Pace:
        """`counted` gives the seconds that count by each time of the run."""
        times, *speeds = self.speeds(start)
        edges = np.concatenate(([0.0], (times[:-1] + times[1:]) / 2, times[-1:] + self._period * NANOSECOND))
        if np.count_nonzero(weights := np.diff(counted(edges))) < FEWEST_SAMPLES:
            return Pace()
        return Pace(*(1 / float(np.average(each, weights=weights)) for each in speeds))
