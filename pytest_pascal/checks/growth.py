"""Work that grows with the threads: repeated set-up, a buffer for each thread, a serial merge.

A replay compares its own work with its own span, so the machine's speed cancels. To compare that work
with the baseline's takes two runs, and then it does not. So growth counts only where all runs show it,
however much the program may have followed the gauge.
"""

from __future__ import annotations

from statistics import fmean, median
from typing import NamedTuple

from pytest_pascal.checks.evidence import Evidence, conditions
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.stats import SHORTEST

SMALLEST_GROWTH = 1.1  # less cannot be told from the drift of a shared machine
REFILL_SECONDS = 80e-6  # that a switch of threads adds to the work at most: it must fill the caches again
FEWEST_PAIRS = 2  # one could be a change of the machine's speed
# Ranks keep all CPUs busy. Two on one core take this much longer for their work: usually, and at most.
BESIDE_POLLING = (1.4, 2.0)


class Growth(NamedTuple):
    """The work, as a multiple of the baseline's."""

    likely: float = 1.0
    least: float = 1.0
    needs_pairs: bool = False  # of replays, of the cell and of its baseline, next to each other in time


class _Work(NamedTuple):
    seconds: float
    turns: float
    gauge: float | None

    def gross(self, sensitivity: float) -> float:
        return float(max(self.seconds, SHORTEST) / (self.gauge or 1) ** sensitivity)

    def net(self, sensitivity: float) -> float:
        return self._replace(seconds=self.seconds - self.turns * REFILL_SECONDS).gross(sensitivity)


def _replayed(evidence: Evidence, cell: Cell) -> dict[int, _Work]:
    return {
        run.round: _Work(run.replay.work, run.replay.turns, run.gauge)
        for run in evidence.runs(cell, RunKind.REPLAY)
        if run.replay
    }


def _timed(evidence: Evidence, cell: Cell) -> list[_Work]:
    """As each ran, without the time for which other processes held its CPU."""
    seconds, factor = evidence.seconds(cell), evidence.steadying.factor
    return [
        _Work(seconds[run.round] / factor(conditions(run)) * (1 - run.contended_share), 0, run.gauge)
        for run in evidence.runs(cell)
        if run.round in seconds
    ]


def work_growth(evidence: Evidence, cell: Cell) -> Growth:
    baseline = evidence.baseline(cell)
    own, base = _replayed(evidence, cell), _replayed(evidence, baseline)
    usual = list(base.values()) or (_timed(evidence, baseline) if baseline.workers == 1 else [])
    if cell == baseline or not own or not usual:
        return Growth()
    expected = cell.workers / baseline.workers if evidence.sweep.scaling == "weak" else 1.0
    usual_slowdown, most_slowdown = BESIDE_POLLING if evidence.sweep.mpi else (1.0, 1.0)
    gauged = all(each.gauge for each in (*own.values(), *usual))
    sleeps = any(run.sleeps for run in evidence.runs(baseline))
    sensitivities = evidence.steadying.sensitivity.ends if gauged and not sleeps else (0.0, 0.0)
    rounds = own.keys() & base.keys()

    def ratios(sensitivity: float) -> list[float]:
        """Of each pair, or else of each replay to the usual."""
        typical = median(each.gross(sensitivity) for each in usual)
        return [
            each.net(sensitivity)
            / (expected * usual_slowdown)
            / (base[number].gross(sensitivity) if number in rounds else typical)
            for number, each in own.items()
        ]

    if min(min(ratios(each)) for each in sensitivities) < SMALLEST_GROWTH:
        return Growth()
    likely = median(ratios(fmean(sensitivities)))
    if len(rounds) < FEWEST_PAIRS:
        return Growth(likely, 1.0, needs_pairs=True)
    least = min(
        min(each.net(power) for each in own.values()) / max(each.gross(power) for each in usual)
        for power in sensitivities
    )
    return Growth(likely, min(max(least / expected / most_slowdown, 1.0), likely))
