"""The further runs that checks and diagnoses ask for."""

from __future__ import annotations

import math

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import BOUND, Evidence
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.whole_runs import unchecked_cells
from pytest_pascal.model import Cell, Commit, Need, RunKind, RunSpec, Sweep

TESTED = (Commit.TESTED,)


def timed(*cells: Cell, commits: tuple[Commit, ...] = TESTED) -> tuple[Need, ...]:
    return (Need(tuple(RunSpec(cell, RunKind.TIMED, commit) for commit in commits for cell in cells)),)


def beside_a_timed_run(cell: Cell, kind: RunKind, count: float = math.inf) -> tuple[Need, ...]:
    return (Need((RunSpec(cell, kind), RunSpec(cell, RunKind.TIMED)), count),)


def controls(evidence: Evidence, cell: Cell, most: float, least: int = 0) -> tuple[Need, ...]:
    """Asks for copies and the runs that they are compared with, since the machine changes between rounds."""
    (beside,) = timed(cell, evidence.baseline(cell))
    return (Need((RunSpec(cell, RunKind.CONTROL), *beside.runs), most, least),)


def full_run(cell: Cell, commits: tuple[Commit, ...] = TESTED, count: float = 1) -> tuple[Need, ...]:
    return (Need(tuple(RunSpec(cell, RunKind.FULL, commit) for commit in commits), count),)


def for_own_checks(sweep: Sweep) -> list[Need]:
    """Gives a full run for a program that checks its result only in one."""
    return [need for cell in unchecked_cells(sweep) for need in full_run(cell)]


def can_replay(evidence: Evidence, cell: Cell) -> bool:
    sweep = evidence.sweep
    in_vain = evidence.runs(cell, RunKind.REPLAY) and not evidence.values(BOUND, cell, RunKind.REPLAY)
    abandoned = any((each.cell, each.kind) == (cell, RunKind.REPLAY) for each in sweep.abandoned)
    abandoned |= sweep.region in sweep.unlocated
    return not (in_vain or abandoned or sweep.instrument == "none" or sweep.foreign)


def replays(
    evidence: Evidence,
    cell: Cell,
    most: float = math.inf,
    least: int = 0,
    commits: tuple[Commit, ...] = TESTED,
) -> tuple[Need, ...]:
    """Asks for replays.

    A baseline of several ranks is not perfect either, and a replay is taken relative to it. So is work that
    seems to have grown."""
    growth = work_growth(evidence, cell)
    most = min(most, stats.FEWEST_ROUNDS) if evidence.is_unresolved(cell) else most
    grown = growth.likely > 1
    least += 1 if least and growth.needs_pairs else 0  # The first replay had no baseline beside it.
    cells = dict.fromkeys(each for each in (cell, evidence.baseline(cell)) if each.workers > 1 or grown)
    runs = tuple(RunSpec(each, RunKind.REPLAY, commit) for commit in commits for each in cells)
    return (Need(runs, most, least),) if runs and can_replay(evidence, cell) else ()


def closer_bound(evidence: Estimates, cell: Cell, limit: float) -> tuple[Need, ...]:
    """Replays narrow a bound's noise, but not its distance from its ceiling."""
    in_vain = evidence.straddles(cell, limit) and not work_growth(evidence, cell).needs_pairs
    return replays(evidence, cell, stats.FEWEST if in_vain else math.inf, stats.FEWEST_ROUNDS)


def is_unmet(sweep: Sweep, need: Need) -> bool:
    wanted = need.runs[0].cell, need.runs[0].kind
    abandoned = any((each.cell, each.kind) == wanted for each in sweep.abandoned)
    return not abandoned and sum((run.cell, run.kind) == wanted for run in sweep.runs) < need.most
