"""The further runs that a diagnosis needs, to tell the code's losses from the machine's."""

from __future__ import annotations

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ledger import inflation, pooled_breakdown
from pytest_pascal.diagnosis.diagnose import focus
from pytest_pascal.diagnosis.facts import CLEAR_INFLATION, SMALLEST_FINDING
from pytest_pascal.diagnosis.growth import BETWEEN_THREADS, Cause, find_growth, profiles
from pytest_pascal.model import Cell, Need, RunKind, RunSpec, Sweep
from pytest_pascal.shorten.kinds import method_of
from pytest_pascal.stats import SHORTEST
from pytest_pascal.trace.accounting import IMBALANCE

CONTROLS = 4  # one more than shows a spread, since copies are the noisiest runs
SHORT_PROFILE = 0.3  # seconds; a shorter run has too few samples, so it is made twice
PROFILE_THREADS = 32  # a static loop's shares at this count show its costs finely enough


def is_in_question(sweep: Sweep) -> bool:
    """Says whether it failed, or may have: a limit is missed, and the evidence cannot say why."""
    estimates = Estimates(sweep)
    doubted = [each.cell for each in sweep.verdicts if each.outcome == "inconclusive" and each.cell]
    return sweep.outcome == "fail" or any(
        estimates.has_ratio(cell) and estimates.efficiency(cell) < sweep.limits.get(cell.workers, 0)
        for cell in doubted
    )


def _wants_a_cost_profile(estimates: Estimates, cell: Cell) -> bool:
    """Says whether advice on an uneven OpenMP loop needs costs that no marks have sampled."""
    replayed = pooled_breakdown(estimates, cell, RunKind.REPLAY)
    uneven = replayed and any(
        loss.cause == IMBALANCE and loss.share >= SMALLEST_FINDING for loss in replayed.losses
    )
    openmp = any(run.shares for run in estimates.runs(cell, RunKind.REPLAY))
    sampled = any(method_of(loop).independent for run in estimates.runs(cell) for loop in run.loops)
    return bool(
        uneven and openmp and not sampled and not estimates.sweep.mpi and cell.threads < PROFILE_THREADS
    )


def _missed_the_loss(estimates: Estimates, cell: Cell) -> bool:
    """Says whether the profile lacks the loss.

    Threads that happened to share a CPU in the profile run did not contend there."""
    own, base = (
        [sum(cost.seconds for cost in profile.costs) for profile in profiles(estimates, each)]
        for each in (cell, estimates.baseline(cell))
    )
    if not own or not base or not estimates.has_ratio(cell) or estimates.sweep.scaling == "weak":
        return False
    return 1 - min(base) / max(*own, SHORTEST) < inflation(estimates, cell) / 2


def _profiles(estimates: Estimates, cell: Cell) -> Need:
    short = any(run.wall < SHORT_PROFILE for run in estimates.runs(cell, RunKind.PROFILE))
    return Need((RunSpec(cell, RunKind.PROFILE),), 1 + (short or _missed_the_loss(estimates, cell)))


def _is_told(estimates: Estimates, cell: Cell) -> bool:
    """Says whether copies could add nothing: the samples have shown the cause, or are still to come."""
    if needs.is_unmet(estimates.sweep, Need((RunSpec(cell, RunKind.PROFILE),), 1)):
        return True
    found = find_growth(estimates, cell)[0]
    return bool(found) and all(growth.cause in (*BETWEEN_THREADS, Cause.DATA_TRANSFER) for growth in found)


def needed(sweep: Sweep) -> list[Need]:
    """Lists the runs that a diagnosis needs.

    The most telling come first, since the budget may hold only a few."""
    estimates = Estimates(sweep)
    cell = focus(estimates)
    breakdown = cell and (
        pooled_breakdown(estimates, cell) or pooled_breakdown(estimates, cell, RunKind.REPLAY)
    )
    if not cell or not breakdown:
        hooked = sweep.instrument == "auto" and not sweep.foreign
        return [_profiles(estimates, cell)] if cell and hooked and sweep.timed_without_hooks else []
    idle, found = sum(loss.share for loss in breakdown.losses) >= SMALLEST_FINDING, []
    timed = estimates.has_ratio(cell)
    inflated = timed and inflation(estimates, cell) > CLEAR_INFLATION
    if idle or inflated or sweep.outcome == "fail":
        found.append(_profiles(estimates, cell))
    if inflated:
        found.append(_profiles(estimates, estimates.baseline(cell)))
    if idle:
        found += needs.replays(estimates, cell, stats.FEWEST)
    crowded = timed and cell.workers in sweep.crowded and 1 - estimates.efficiency(cell) > CLEAR_INFLATION
    if crowded or (inflated and not _is_told(estimates, cell)):
        found += needs.controls(estimates, cell, CONTROLS)
    if _wants_a_cost_profile(estimates, cell):
        found += needs.replays(estimates, replace(cell, threads=PROFILE_THREADS), 1)
    return found
