"""Whether a missed efficiency is the code's or the machine's."""

from __future__ import annotations

from pytest_pascal import stats
from pytest_pascal.checks.decision import Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import GAUGE, TIME, ByRound, Evidence, Metric
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.stats import Estimate
from pytest_pascal.stats.rule import is_below
from pytest_pascal.stats.steadying import MOST_SENSITIVITY

CONTENDED, LEAST_CONTENTION = 0.1, 0.02  # of its workers' time, and seconds: two of the kernel's ticks
LEAST_OWN_SHARE = 0.1  # of a run's time, however long its threads queued


def _uncontended(evidence: Evidence, cell: Cell, stopped: float = 1) -> ByRound:
    """Each run's time, had every wait behind another process `stopped` that share of its threads."""
    waited = {run.round: stopped * run.contended_share for run in evidence.runs(cell)}
    times = evidence.values(TIME, cell)
    return {number: time * max(1 - waited.get(number, 0), LEAST_OWN_SHARE) for number, time in times.items()}


def is_contended(evidence: Evidence, cell: Cell) -> bool:
    """Whether other processes took enough of its CPUs to be the cause of its waits."""
    runs = [run for run in evidence.runs(cell) if run.breakdown or run.contention]
    capacity = cell.workers * sum((run.observed or run.times)[PROGRAM] for run in runs)
    return sum(run.contention for run in runs) > CONTENDED * capacity + LEAST_CONTENTION


def gauge_slowdown(evidence: Evidence, cell: Cell, gauge: Metric = GAUGE) -> Estimate | None:
    """How much slower the cache-resident loop ran on the cell's CPUs than on the baseline's."""
    own, base = evidence.values(gauge, cell), evidence.values(gauge, evidence.baseline(cell))
    return stats.compare(own, base, gauge.assumed_spread) if own and base else None


def blame(evidence: Estimates, cell: Cell, lowest: float) -> Reason:
    """The miss is the code's if it remains when the machine gets the benefit of every doubt."""
    baseline = evidence.baseline(cell)
    times, base = _uncontended(evidence, cell), _uncontended(evidence, baseline, 1 / baseline.workers)
    uncontended = evidence.efficiency_of(cell, times, base)
    if not is_below(uncontended, lowest):
        return Reason.CONTENTION if uncontended.value >= lowest else Reason.NOISE
    gauge = gauge_slowdown(evidence, cell)
    if gauge and is_below(uncontended.scaled(max(gauge.most(), 1) ** MOST_SENSITIVITY), lowest):
        return Reason.GAUGE_STEADY
    if len(copies := evidence.values(TIME, cell, RunKind.CONTROL)) < stats.FEWEST:
        return Reason.UNBLAMED
    return (
        Reason.COPIES_STEADY
        if is_below(evidence.efficiency_of(cell, times, copies), lowest)
        else Reason.MACHINE
    )
