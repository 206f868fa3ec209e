"""Charges every idle CPU, at every moment, to a piece of some thread's activity.

A thread that waits for a lock or a message is charged with its own wait. Any other idle CPU is
charged to whoever is still working, and to those who are meeting where nobody is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_pascal.trace.activity import Activity, Pieces
from pytest_pascal.trace.arrays import TINY, Bools, Floats, group_sum
from pytest_pascal.trace.concurrency import most_at_once
from pytest_pascal.trace.events import MPI_CALLS, Kind, among

QUEUES = (Kind.LOCK_WAIT, Kind.GIL_WAIT)
OWN_WAITS = (*QUEUES, *MPI_CALLS)
ALL_BUT_A_MOMENT = 0.985  # of the work; threads that find none still look for it


class Charges(NamedTuple):
    """Idle CPU-seconds for each piece. No second is charged twice."""

    waiting: Floats
    working: Floats
    meeting: Floats


class Ledger:
    """Cuts time at the edges of all pieces. A rate has one value for each interval between two cuts."""

    def __init__(self, activity: Activity, pieces: Pieces, workers: int, seconds: float) -> None:
        self.workers, self.seconds, self.capacity = workers, seconds, workers * seconds
        # For each piece:
        self.busy = activity.busy[pieces.row] & ~pieces.at_lock
        self.inner = np.where(pieces.at_lock, activity.event[pieces.row], activity.inner[pieces.row])
        self.kind = activity.inner_kind[pieces.row]
        self.kind[pieces.at_lock] = Kind.LOCK_WAIT
        self.length = pieces.stop - pieces.start
        self.stretches, self.stretch = np.unique(activity.stretch[pieces.row], return_inverse=True)
        edges = np.concatenate((pieces.start, pieces.stop, [0.0, seconds]))
        self._times, cut = np.unique(edges, return_inverse=True)
        self._first, self._last = cut[:-2].reshape(2, -1)
        # Rates:
        self._working = self._count(self.busy)
        self._idle = np.maximum(workers - self._working, 0)

    def _count(self, chosen: Bools) -> Floats:
        """Gives the rate of how many chosen pieces are under way."""
        size = len(self._times)
        begun, ended = (np.bincount(cut[chosen], minlength=size) for cut in (self._first, self._last))
        return np.cumsum((begun - ended)[:-1], dtype=np.float64)

    def _gathered(self, rate: Floats | Bools) -> Floats:
        return np.concatenate(([0.0], np.cumsum(rate * np.diff(self._times))))

    def _within(self, rate: Floats | Bools, chosen: Bools) -> Floats:
        """Gives the integral of a rate over each chosen piece, and 0 for the others."""
        total = self._gathered(rate)
        return (total[self._last] - total[self._first]) * chosen

    def worked(self) -> Floats:
        """Gives each piece's seconds of work. Threads beyond the number of workers share the CPUs."""
        return self._within(np.minimum(self.workers / np.maximum(self._working, 1), 1), self.busy)

    def worked_alone(self) -> Floats:
        return self._within(self._working == 1, self.busy)

    def beside_one_worker(self) -> Floats:
        """Gives each wait's seconds in which a single thread worked."""
        return self._within(self._working == 1, ~self.busy)

    def at_once(self, chosen: Bools) -> int:
        """Gives how many work at one time while these pieces do, but for a moment now and then."""
        work = self._working * np.diff(self._times) * (self._count(chosen & self.busy) > 0)
        return most_at_once(self._working, work, ALL_BUT_A_MOMENT)

    def idle_between(self, edges: Floats) -> Floats:
        return np.diff(np.interp(edges, self._times, self._gathered(self._idle)))

    def charges(self) -> Charges:
        own_wait = among(self.kind, OWN_WAITS)
        waiters = self._count(own_wait)
        rest = np.maximum(self._idle - waiters, 0)
        waiting = self._within((self._idle - rest) / np.maximum(waiters, 1), own_wait)
        working = self._within(rest / np.maximum(self._working, 1), self.busy)
        meets = ~self.busy & ~own_wait
        meeting = self._within(rest * (self._working == 0) / np.maximum(self._count(meets), 1), meets)
        queued = self.length * among(self.kind, QUEUES)
        if queued.any():
            # A thread that finishes late because it queued for a lock had no more work than the others.
            delay = group_sum(self.stretch, queued)
            waited_for = group_sum(self.stretch, self._within(rest > 0, self.busy))
            moved = working * np.minimum(delay / np.maximum(waited_for, TINY), 1)[self.stretch]
            working -= moved
            waiting += queued * (group_sum(self.stretch, moved) / np.maximum(delay, TINY))[self.stretch]
        return Charges(waiting, working, meeting)
