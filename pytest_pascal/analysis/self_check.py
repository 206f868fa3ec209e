"""Holds the replay against timed runs, at the largest count that the machine really has."""

from __future__ import annotations

from pytest_pascal import stats
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import BOUND
from pytest_pascal.model import Cell, Need, RunKind, largest
from pytest_pascal.settings.measuring import DEFAULT_MARGIN

ABOVE_THE_BOUND = 0.15  # caches lift efficiency by up to 0.1, and this must hold at its interval's low end
IDLE_MARGIN = 0.3  # of two CPUs, one at half speed keeps the other idle for 0.25 of their time


def timed_counterpart(evidence: Estimates, cell: Cell) -> Cell | None:
    sweep = evidence.sweep
    return largest(
        each
        for each in evidence.cells
        if (each.input == cell.input or sweep.scaling == "weak")
        and each.workers not in (*sweep.crowded, *sweep.unjudged)
        and not evidence.is_baseline(each)
        and evidence.has_ratio(each)
    )


def _idle_share(evidence: Estimates, cell: Cell) -> float:
    """Gives the idle share of the best timed run.

    A replay is not meant to see waits for a CPU, for data or for a wake-up."""
    return min(
        (
            sum(loss.share for loss in run.breakdown.losses if loss.cause in ("serial", "imbalance", "gil"))
            - run.contended_share
            for run in evidence.traced_runs(cell)
            if run.breakdown
        ),
        default=0.0,
    )


def disagreement(evidence: Estimates, cell: Cell) -> str | None:
    """Says why no bound at `cell` can be trusted, if timed runs contradict the replay."""
    timed = timed_counterpart(evidence, cell)
    if not timed or evidence.is_unresolved(timed) or not (bound := evidence.structural_efficiency(timed)):
        return None
    if len(evidence.runs(timed)) < stats.FEWEST_ROUNDS:
        return None
    where, measured = evidence.sweep.describe(timed), evidence.efficiency(timed)
    if min(evidence.efficiency_ratio(timed).cases[0].low, 1.0) > bound.high + ABOVE_THE_BOUND:
        return f"at {where}, the replay allows {bound:.2f}, but timed runs reached {measured:.2f}"
    idle, replayed = _idle_share(evidence, timed), min(evidence.values(BOUND, timed, RunKind.REPLAY).values())
    if idle > 1 - replayed + IDLE_MARGIN and measured < bound - IDLE_MARGIN:
        return (
            f"at {where}, threads were idle for {idle:.0%} of the time in timed runs, "
            f"but for only {1 - replayed:.0%} in the replay"
        )
    return None


def is_above_its_bound(evidence: Estimates, cell: Cell) -> bool:
    """Says whether the efficiency is so by more than a reader would overlook."""
    bound = evidence.structural_efficiency(cell)
    return bound is not None and evidence.efficiency(cell) > bound + DEFAULT_MARGIN


def may_hide_waits(evidence: Estimates, cell: Cell) -> bool:
    """Says whether timed runs were idle enough to show that a bound is too high."""
    timed = timed_counterpart(evidence, cell)
    return bool(timed and _idle_share(evidence, timed) > IDLE_MARGIN)


def needed(evidence: Estimates, cell: Cell) -> tuple[Need, ...]:
    """Asks for the replays that check a bound.

    One replay does where it agrees. To withhold a bound takes more."""
    if not (timed := timed_counterpart(evidence, cell)) or not needs.can_replay(evidence, cell):
        return ()
    count = stats.FEWEST if disagreement(evidence, cell) else 1
    wanted = needs.replays(evidence, timed, count, count)
    return tuple(need for need in wanted if needs.is_unmet(evidence.sweep, need))
