"""Whether a missed efficiency is the code's or the machine's."""

from __future__ import annotations

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.decision import Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import GAUGE, MEAN_GAUGE, TIME, ByRound, Evidence, Metric
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.stats import Estimate
from pytest_pascal.stats.rule import FALSE_ALARM, is_below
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


def without_luck(evidence: Estimates, cell: Cell) -> Estimate:
    """A baseline that met slower CPUs flatters the efficiency, until further rounds even that out."""
    luck = gauge_slowdown(evidence, cell, MEAN_GAUGE)
    return evidence.efficiency_estimate(cell).scaled(min(luck.value, 1) if luck else 1)


def blame(evidence: Estimates, cell: Cell, lowest: float) -> Decision:
    """Fails if a miss remains when the machine gets the benefit of every doubt. It never passes."""
    baseline, estimate = evidence.baseline(cell), evidence.efficiency_estimate(cell)
    times, base = _uncontended(evidence, cell), _uncontended(evidence, baseline, 1 / baseline.workers)
    uncontended, timed = evidence.efficiency_of(cell, times, base), needs.timed(cell, baseline)
    if not is_below(uncontended, lowest):
        explained = is_below(estimate, lowest) and uncontended.value >= lowest
        return Decision(Reason.CONTENTION if explained else Reason.NOISE, needs=timed)
    gauge = gauge_slowdown(evidence, cell)
    if gauge and is_below(uncontended.scaled(max(gauge.most(), 1) ** MOST_SENSITIVITY), lowest):
        return Decision(Reason.GAUGE_STEADY)
    copies = evidence.values(TIME, cell, RunKind.CONTROL)
    if len(copies) >= stats.FEWEST and is_below(evidence.efficiency_of(cell, times, copies), lowest):
        return Decision(Reason.COPIES_STEADY)
    sure = is_below(estimate, lowest, FALSE_ALARM)  # copies are of no use before
    more = timed + needs.beside_a_timed_run(cell, RunKind.CONTROL) * sure
    return Decision(Reason.MACHINE if len(copies) >= stats.FEWEST else Reason.UNBLAMED, needs=more)
