"""Work that grows with the threads: repeated set-up, a buffer for each thread, a serial merge.

A replay compares its own work with its own span, so the machine's speed cancels. To compare that work
with the baseline's takes two runs. So growth is only sure where replays of both, by turns, all show it.
"""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from pytest_pascal.analysis.evidence import Evidence
from pytest_pascal.model import Cell, Replay, RunKind
from pytest_pascal.stats import FEWEST_ROUNDS, SHORTEST

SMALLEST_GROWTH = 1.1  # less cannot be told from the drift of a shared machine
REFILL_SECONDS = 80e-6  # that a switch of threads adds to the work at most: it must fill the caches again
# Ranks keep all CPUs busy. Two on one core take this much longer for their work: usually, and at most.
BESIDE_POLLING = (1.4, 2.0)


class Growth(NamedTuple):
    """The work, as a multiple of the baseline's."""

    likely: float = 1.0
    least: float = 1.0
    needs_pairs: bool = False  # of replays, of the cell and of its baseline, next to each other in time


def _replays(evidence: Evidence, cell: Cell) -> dict[int, Replay]:
    return {run.round: run.replay for run in evidence.runs(cell, RunKind.REPLAY) if run.replay}


def _timed_work(evidence: Evidence, cell: Cell) -> list[float]:
    """Leaves out the time for which other processes held its CPU."""
    seconds = evidence.seconds(cell)
    return [
        seconds[run.round] * (1 - run.contended_share) for run in evidence.runs(cell) if run.round in seconds
    ]


def work_growth(evidence: Evidence, cell: Cell) -> Growth:
    baseline = evidence.baseline(cell)
    own = {n: each.work - each.turns * REFILL_SECONDS for n, each in _replays(evidence, cell).items()}
    base = {n: each.work for n, each in _replays(evidence, baseline).items()}
    usual = list(base.values()) or (_timed_work(evidence, baseline) if baseline.workers == 1 else [])
    if cell == baseline or not own or not usual:
        return Growth()
    pairs = [own[number] / max(base[number], SHORTEST) for number in own.keys() & base.keys()]
    ratios = pairs or [work / max(median(usual), SHORTEST) for work in own.values()]
    expected = cell.workers / baseline.workers if evidence.sweep.scaling == "weak" else 1.0
    usual_slowdown, most_slowdown = BESIDE_POLLING if evidence.sweep.mpi else (1.0, 1.0)
    if min(ratios) / expected / usual_slowdown < SMALLEST_GROWTH:
        return Growth()
    likely = median(ratios) / expected / usual_slowdown
    if len(pairs) < FEWEST_ROUNDS:
        return Growth(likely, 1.0, needs_pairs=True)
    return Growth(likely, max(min(pairs) / expected / most_slowdown, 1.0))
