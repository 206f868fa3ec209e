"""Predicts a master-worker program's time for any number of workers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ledger import pooled_breakdown
from pytest_pascal.model import Cell, TimeBreakdown
from pytest_pascal.stats import SHORTEST

MOST_WORKERS = 4096  # that are predicted; a fit to a few counts says nothing beyond
NEAR_BEST = 1.05  # times the best time: a smaller gain is not worth more workers


@dataclass(frozen=True)
class Farm:
    work: float  # of all workers together
    master: float  # the master's, whatever the count
    each: float  # what every worker adds to the master's: messages, splitting, merging
    alone: float  # the share of the master's work during which no worker has any

    def seconds(self, workers: int) -> float:
        master = self.master + self.each * workers
        return max(master, self.alone * master + (self.work + (1 - self.alone) * master) / workers)

    @property
    def recommended(self) -> int:
        times = [self.seconds(workers) for workers in range(1, MOST_WORKERS + 1)]
        good_enough = NEAR_BEST * min(times)
        return next(workers for workers, seconds in enumerate(times, 1) if seconds <= good_enough)


def _master_costs(breakdown: TimeBreakdown, master: int) -> tuple[float, float]:
    """Gives the master's work and its messages' time."""
    lane = breakdown.threads.index(f"rank {master}")
    return breakdown.busy[lane], sum(route.count * route.transfer for route in breakdown.messages)


def _slowest_worker(breakdown: TimeBreakdown, master: int) -> float:
    return max(
        (
            busy
            for lane, busy in zip(breakdown.threads, breakdown.busy, strict=True)
            if lane != f"rank {master}"
        ),
        default=0.0,
    )


def fit_farm(estimates: Estimates, cell: Cell, master: int) -> Farm | None:
    same_input = [
        other for other in estimates.cells if (other.input, other.threads) == (cell.input, cell.threads)
    ]
    breakdowns = {
        other.ranks - 1: breakdown
        for other in same_input
        if (breakdown := pooled_breakdown(estimates, other))
    }
    breakdowns = {
        workers: breakdown
        for workers, breakdown in breakdowns.items()
        if workers and f"rank {master}" in breakdown.threads
    }
    if cell.ranks - 1 not in breakdowns:
        return None
    breakdown, workers = breakdowns[cell.ranks - 1], cell.ranks - 1
    own = {count: _master_costs(each, master)[0] for count, each in breakdowns.items()}
    growth = max(float(np.polyfit(list(own), list(own.values()), 1)[0]), 0.0) if len(own) > 1 else 0.0
    messages = min(_master_costs(each, master)[1] / count for count, each in breakdowns.items())
    # Where ranks share cores, the least crowded run shows the work best.
    work = min(_slowest_worker(each, master) * count for count, each in breakdowns.items())
    fixed, each = max(own[workers] - growth * workers, 0.0), growth + messages
    # The share that does not overlap is the one that explains the measured time.
    whole = fixed + each * workers
    alone = (breakdown.seconds - (work + whole) / workers) / max(whole * (1 - 1 / workers), SHORTEST)
    return Farm(work, fixed, each, float(np.clip(alone, 0, 1)))
