"""The further runs that checks and diagnoses ask for."""

from __future__ import annotations

import math
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import BOUND, Evidence
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.checks.whole_runs import unchecked_cells
from pytest_pascal.model import Cell, Commit, Need, RunKind, RunSpec, Sweep

TESTED = (Commit.TESTED,)
MOST_FOR_A_QUIET_MOMENT = 12  # rounds; a machine that disturbs nearly all of them is always busy


def timed(*cells: Cell, commits: tuple[Commit, ...] = TESTED) -> tuple[Need, ...]:
    return (Need(tuple(RunSpec(cell, RunKind.TIMED, commit) for commit in commits for cell in cells)),)


def beside_a_timed_run(cell: Cell, kind: RunKind, count: float = math.inf) -> tuple[Need, ...]:
    return (Need((RunSpec(cell, kind), RunSpec(cell, RunKind.TIMED)), count),)


def controls(evidence: Evidence, cell: Cell, count: float = math.inf) -> tuple[Need, ...]:
    """With the runs that they are compared with, since the machine's speed changes between rounds."""
    (beside,) = timed(cell, evidence.baseline(cell))
    return (Need((RunSpec(cell, RunKind.CONTROL), *beside.runs), count),)


def full_run(cell: Cell, commits: tuple[Commit, ...] = TESTED, count: float = 1) -> tuple[Need, ...]:
    return (Need(tuple(RunSpec(cell, RunKind.FULL, commit) for commit in commits), count),)


def for_own_checks(sweep: Sweep) -> list[Need]:
    """A full run for a program that checks its result only in one."""
    return [need for cell in unchecked_cells(sweep) for need in full_run(cell)]


def in_place_of_disturbed(sweep: Sweep, paired: bool) -> list[Need]:
    """More rounds where other processes slowed what a cell is held against, since that could bring a pass."""

    def lacks(side: Sweep, cell: Cell) -> bool:
        disturbed = [run.disturbed for run in side.timed_runs if run.cell == cell]
        return any(disturbed) and disturbed.count(False) < stats.FEWEST

    wanted: list[Need] = []
    for cell in (cell for cell in sweep.cells if cell != sweep.baseline(cell)):
        if cell.workers in sweep.limits and lacks(sweep, sweep.baseline(cell)):
            wanted += timed(cell, sweep.baseline(cell))
        if paired and sweep.reference and lacks(sweep.reference, cell):
            wanted += timed(cell, commits=tuple(Commit))
    return [need._replace(most=MOST_FOR_A_QUIET_MOMENT) for need in wanted]


def can_replay(evidence: Evidence, cell: Cell) -> bool:
    sweep = evidence.sweep
    in_vain = evidence.runs(cell, RunKind.REPLAY) and not evidence.values(BOUND, cell, RunKind.REPLAY)
    abandoned = any((each.cell, each.kind) == (cell, RunKind.REPLAY) for each in sweep.abandoned)
    return not (in_vain or abandoned or sweep.instrument == "none" or sweep.foreign)


def replays(
    evidence: Evidence, cell: Cell, count: float = math.inf, commits: tuple[Commit, ...] = TESTED
) -> tuple[Need, ...]:
    """A baseline of several ranks is not perfect either, and a replay is taken relative to it. So is work
    that seems to have grown."""
    grown = work_growth(evidence, cell).likely > 1
    cells = dict.fromkeys(each for each in (cell, evidence.baseline(cell)) if each.workers > 1 or grown)
    runs = tuple(RunSpec(each, RunKind.REPLAY, commit) for commit in commits for each in cells)
    return (Need(runs, count),) if runs and can_replay(evidence, cell) else ()


def closer_bound(evidence: Estimates, cell: Cell, limit: float) -> tuple[Need, ...]:
    """Replays narrow a bound's noise, but not its distance from its ceiling."""
    in_vain = evidence.straddles(cell, limit) and not work_growth(evidence, cell).needs_pairs
    return replays(evidence, cell, stats.FEWEST if in_vain else math.inf)


def to_confirm_a_miss(evidence: Estimates, cell: Cell, lowest: float, by_replay: bool) -> tuple[Need, ...]:
    """A replay sees only idle time, and one shows whether more could help."""
    breakdowns = filter(None, (run.breakdown for run in evidence.traced_runs(cell)))
    busy = median([sum(each.busy) / each.seconds / cell.workers for each in breakdowns] or [0])
    low = by_replay and (bound := evidence.bound_estimate(cell)) and bound.value < lowest
    replayed = closer_bound(evidence, cell, lowest) if low else replays(evidence, cell, 1)
    return replayed * (busy < lowest) + timed(cell, evidence.baseline(cell))


def is_unmet(sweep: Sweep, need: Need) -> bool:
    wanted = need.runs[0].cell, need.runs[0].kind
    abandoned = any((each.cell, each.kind) == wanted for each in sweep.abandoned)
    return not abandoned and sum((run.cell, run.kind) == wanted for run in sweep.runs) < need.most
