"""Work that grows with the threads: repeated set-up, a buffer for each thread, a serial merge.

A replay compares its own work with its own span, so the machine's speed cancels. To compare that work
with the baseline's takes two runs, and then it does not. So growth counts only where all runs show it.
"""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from pytest_pascal.checks.evidence import Evidence
from pytest_pascal.model import Cell, Replay, RunKind
from pytest_pascal.stats import SHORTEST

SMALLEST_GROWTH = 1.1  # less cannot be told from the drift of a shared machine
TURN_SECONDS = 35e-6  # that a switch of threads adds to the work in a virtual machine, where it costs most
REFILL_SECONDS = 80e-6  # the same at most, where each turn must fill the CPU's own caches again
FEWEST_PAIRS = 2


class Growth(NamedTuple):
    """The work, as a multiple of the baseline's."""

    likely: float = 1.0
    least: float = 1.0
    needs_pairs: bool = False  # of replays, of the cell and of its baseline, next to each other in time


def _replays(evidence: Evidence, cell: Cell) -> dict[int, Replay]:
    return {run.round: run.replay for run in evidence.runs(cell, RunKind.REPLAY) if run.replay}


def _net(replay: Replay, turn: float = TURN_SECONDS) -> float:
    """Slow motion's short turns, and the close watch on them, slow all the work down."""
    return max(replay.work - replay.turns * (REFILL_SECONDS if replay.slow_motion else turn), SHORTEST)


def _own_seconds(evidence: Evidence, cell: Cell) -> list[float]:
    """Of each timed run, without the time for which other processes held its CPU."""
    seconds = evidence.seconds(cell)
    runs = [run for run in evidence.runs(cell) if run.round in seconds]
    return [max(seconds[run.round] * (1 - run.contended_share), SHORTEST) for run in runs]


def work_growth(evidence: Evidence, cell: Cell) -> Growth:
    if evidence.sweep.mpi:  # ranks poll on all CPUs, which slows the others' work by an unknown amount
        return Growth()
    baseline = evidence.baseline(cell)
    own, base = _replays(evidence, cell), _replays(evidence, baseline)
    timed = _own_seconds(evidence, baseline) if baseline.workers == 1 else []
    if cell == baseline or not own or not (base or timed):
        return Growth()
    expected = cell.workers / baseline.workers if evidence.sweep.scaling == "weak" else 1.0

    def work(replay: Replay, turn: float = TURN_SECONDS) -> float:
        return _net(replay, turn) / expected

    pairs = [work(own[number]) / base[number].work for number in own.keys() & base.keys()]
    usual = median([each.work for each in base.values()] or timed)
    if min([min(map(work, own.values())) / usual, *pairs]) < SMALLEST_GROWTH:
        return Growth()
    if len(pairs) < FEWEST_PAIRS:
        return Growth(min(map(work, own.values())) / usual, 1.0, needs_pairs=True)
    least = min(work(each, REFILL_SECONDS) for each in own.values()) / max(
        each.work for each in base.values()
    )
    return Growth(median(pairs), min(max(least, 1.0), median(pairs)))
