"""The further runs that a diagnosis needs, to tell the code's losses from the machine's."""

from __future__ import annotations

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.contention_rules import CLEAR_INFLATION
from pytest_pascal.diagnosis.diagnose import focus
from pytest_pascal.diagnosis.facts import SMALLEST_FINDING
from pytest_pascal.diagnosis.ledger import inflation, pooled_breakdown
from pytest_pascal.extrapolation.extrapolators import method_of
from pytest_pascal.model import Cell, Need, RunKind, RunSpec, Sweep
from pytest_pascal.trace.accounting import IMBALANCE

CONTROLS = 4  # one more than shows a spread, since copies are the noisiest runs
PROFILE_THREADS = 32  # a static loop's shares at this count show its costs finely enough


def is_in_question(sweep: Sweep) -> bool:
    """Whether it failed, or may have: a limit is missed, and the evidence cannot say why."""
    estimates = Estimates(sweep)
    doubted = [each.cell for each in sweep.verdicts if each.outcome == "inconclusive" and each.cell]
    return sweep.outcome == "fail" or any(
        estimates.has_ratio(cell) and estimates.efficiency(cell) < sweep.limits.get(cell.workers, 0)
        for cell in doubted
    )


def _wants_a_cost_profile(estimates: Estimates, cell: Cell) -> bool:
    """For advice on an uneven OpenMP loop that no marks have sampled."""
    replayed = pooled_breakdown(estimates, cell, RunKind.REPLAY)
    uneven = replayed and any(
        loss.cause == IMBALANCE and loss.share >= SMALLEST_FINDING for loss in replayed.losses
    )
    openmp = any(run.shares for run in estimates.runs(cell, RunKind.REPLAY))
    sampled = any(method_of(loop).independent for run in estimates.runs(cell) for loop in run.loops)
    return bool(
        uneven and openmp and not sampled and not estimates.sweep.mpi and cell.threads < PROFILE_THREADS
    )


def needed(sweep: Sweep) -> list[Need]:
    estimates = Estimates(sweep)
    cell = focus(estimates)
    breakdown = cell and (
        pooled_breakdown(estimates, cell) or pooled_breakdown(estimates, cell, RunKind.REPLAY)
    )
    if not cell or not breakdown:
        return []
    idle, found = sum(loss.share for loss in breakdown.losses) >= SMALLEST_FINDING, []
    if idle or sweep.outcome == "fail":
        found.append(Need((RunSpec(cell, RunKind.PROFILE),), 1))
    if idle:
        found += needs.replays(estimates, cell, stats.FEWEST)
    if estimates.has_ratio(cell):
        crowded = cell.workers in sweep.crowded and 1 - estimates.efficiency(cell) > CLEAR_INFLATION
        if crowded or inflation(estimates, cell) > CLEAR_INFLATION:
            found += needs.beside_a_timed_run(cell, RunKind.CONTROL, CONTROLS)
    if _wants_a_cost_profile(estimates, cell):
        found += needs.replays(estimates, replace(cell, threads=PROFILE_THREADS), 1)
    return found
