"""Whether a missed efficiency is the code's or the machine's."""

from __future__ import annotations

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.decision import Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import CEILING, GAUGE, TIME, ByRound, Evidence
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.stats import Estimate, Look
from pytest_pascal.stats.rule import FALSE_ALARM, is_below
from pytest_pascal.stats.steadying import MOST_SENSITIVITY

BOUND_LEEWAY = 0.1  # caches can lift efficiency this far above the bound; beyond it, the bound is in doubt
USUAL_CACHE_GAIN = 0.01  # as a standard deviation: real programs often run a per cent or two above the bound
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


def _without_contention(evidence: Estimates, cell: Cell) -> Estimate:
    baseline = evidence.baseline(cell)
    times, base = _uncontended(evidence, cell), _uncontended(evidence, baseline, 1 / baseline.workers)
    return evidence.efficiency_of(cell, times, base)


def _trusted_ceiling(evidence: Estimates, cell: Cell, measured: Estimate) -> Estimate | None:
    """None unless timed runs show that the caches do not lift the program far above it."""
    ceiling = evidence.bound_estimate(cell, metric=CEILING)
    if not ceiling or not is_below(measured, ceiling.most() + BOUND_LEEWAY):
        return None
    return ceiling.with_systematic(USUAL_CACHE_GAIN)


def _gauge_agrees(evidence: Estimates, cell: Cell, uncontended: Estimate, lowest: float) -> bool:
    """Whether it is too low even if the program followed its slowest CPU as closely as any does."""
    gauge = evidence.over_baseline(GAUGE, cell)
    return bool(gauge and is_below(uncontended.scaled(max(gauge.most(), 1) ** MOST_SENSITIVITY), lowest))


def _against_copies(evidence: Estimates, cell: Cell) -> Estimate | None:
    copies = evidence.values(TIME, cell, RunKind.CONTROL)
    enough = len(copies) >= stats.FEWEST
    return evidence.efficiency_of(cell, _uncontended(evidence, cell), copies) if enough else None


def blame(evidence: Estimates, cell: Cell, lowest: float, look: Look, by_replay: bool = True) -> Decision:
    """Fails if a second opinion confirms that the efficiency is too low. It never passes.

    The machine alone can make timed runs surely miss. So the replay and the copies must miss by the rule
    themselves. The gauge need not, since it already grants the machine all that it could have cost."""
    measured = evidence.efficiency_estimate(cell)
    ceiling = _trusted_ceiling(evidence, cell, measured) if by_replay else None
    if ceiling and look.misses(ceiling, lowest) and is_below(measured, lowest):
        return Decision(Reason.STRUCTURE)
    more = needs.to_confirm_a_miss(evidence, cell, lowest, bool(ceiling))
    if not is_below(uncontended := _without_contention(evidence, cell), lowest):
        explained = is_below(measured, lowest) and uncontended.value >= lowest
        return Decision(Reason.CONTENTION if explained else Reason.NOISE, needs=more)
    by_gauge, copies = _gauge_agrees(evidence, cell, uncontended, lowest), _against_copies(evidence, cell)
    by_copies = copies and look.misses(copies, lowest)
    answered = by_gauge or by_copies or (copies and look.meets(copies, lowest))
    if not answered and is_below(measured, lowest, FALSE_ALARM):
        more += needs.beside_a_timed_run(cell, RunKind.CONTROL)  # of no use before timed runs miss
    if not look.misses(measured, lowest):
        return Decision(Reason.NOISE, needs=more)
    if by_gauge or by_copies:
        return Decision(Reason.GAUGE_STEADY if by_gauge else Reason.COPIES_STEADY)
    return Decision(Reason.MACHINE if copies and copies.value >= lowest else Reason.UNBLAMED, needs=more)
