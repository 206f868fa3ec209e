"""What the timed runs say about a prediction: costs that no replay sees, and reasons to doubt it."""

from __future__ import annotations

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Keys
from pytest_pascal.analysis.fitness import FITS_IN_CACHE, gauged_slowdown, is_contended, peak_bytes
from pytest_pascal.analysis.ledger import inflation
from pytest_pascal.analysis.needs import is_unmet
from pytest_pascal.analysis.self_check import timed_counterpart
from pytest_pascal.model import Cell, Need, RunKind, RunSpec
from pytest_pascal.model.profile import Sign
from pytest_pascal.model.replay import Burden, Operation
from pytest_pascal.model.target import Price
from pytest_pascal.prediction.forecast import Forecast, burdens_of
from pytest_pascal.prediction.prices import quote

CLEAR_SLOWDOWN = (
    1.1  # of timed runs against their prediction, beyond noise and what the CPUs do to each other
)
ON_ONE_VARIABLE = (Sign.ATOMIC, Sign.SHARED_WRITE)
TELLING_SHARE = 0.1  # of a profile's samples; an atomic operation that nobody contends takes less
BEYOND_ANY_CACHE = 8 * FITS_IN_CACHE
STREAMING = (2e9, 50e9)  # bytes a second that one core reads from memory, at least and at most
SWEEPS = (Operation.REGION, Operation.BARRIER, Operation.THREAD_BARRIER, Operation.COLLECTIVE)


def shared_writes(estimates: Estimates, cell: Cell) -> list[Burden]:
    """Counts the writes to a contended variable. No hook sees them, but stack samples show their time."""
    timed = timed_counterpart(estimates, cell)
    runs = estimates.runs(timed, RunKind.PROFILE) if timed else ()
    costs = [cost for run in runs if run.profile for cost in run.profile.costs]
    own = [cost for cost in costs if cost.sign in ON_ONE_VARIABLE]
    share = sum(cost.seconds for cost in own) / (sum(cost.seconds for cost in costs) or 1)
    if not timed or min(share, inflation(estimates, timed)) < TELLING_SHARE:
        return []
    top = max(own, key=lambda cost: cost.seconds)
    passing = quote(estimates.sweep.target, Price.CACHE_LINE, timed.workers).seconds
    count = share * estimates.time(timed) / passing
    return [Burden(Operation.ATOMIC, top.writer or "".join(top.stack[-1:]), count, timed.workers)]


def forecast(estimates: Estimates, cell: Cell, keys: Keys = ()) -> Forecast:
    return Forecast(estimates, cell, keys, shared_writes(estimates, cell))


def unexplained_slowdown(estimates: Estimates, cell: Cell) -> float:
    """Gives the factor by which timed runs were surely slower than their prediction, or else 1."""
    timed = timed_counterpart(estimates, cell)
    if (
        not timed
        or is_contended(estimates, timed)
        or not (predicted := forecast(estimates, cell).at(timed.workers))
    ):
        return 1.0
    kindest = estimates.efficiency_ratio(timed).cases[1].high * (gauged_slowdown(estimates, timed) or 1)
    return predicted.efficiency / kindest if predicted.efficiency > CLEAR_SLOWDOWN * kindest else 1.0


def needed(estimates: Estimates, cell: Cell) -> tuple[Need, ...]:
    """Asks for the stack samples that may explain such a slowdown."""
    timed = timed_counterpart(estimates, cell)
    if not timed or unexplained_slowdown(estimates, cell) == 1 or estimates.sweep.instrument != "auto":
        return ()
    return tuple(
        need for need in [Need((RunSpec(timed, RunKind.PROFILE),), 1, 1)] if is_unmet(estimates.sweep, need)
    )


def _streams(estimates: Estimates, cell: Cell) -> bool:
    """Says whether it is as fast as a program that goes through all its memory between two meetings."""
    baseline = estimates.baseline(cell)
    size = peak_bytes(estimates, baseline)
    meetings = [burden.count for burden in burdens_of(estimates, cell) or () if burden.operation in SWEEPS]
    rate = size * max(meetings, default=0) / estimates.time(baseline)
    return size > BEYOND_ANY_CACHE and STREAMING[0] <= rate <= STREAMING[1]


def why_optimistic(estimates: Estimates, cell: Cell) -> str:
    """Says why the true time may lie above the prediction's range, if there is a sign of that."""
    if estimates.is_unresolved(cell):
        return "only its busiest thread could be followed"
    slowdown = unexplained_slowdown(estimates, cell)
    is_large = peak_bytes(estimates, estimates.baseline(cell)) > BEYOND_ANY_CACHE / 2
    if _streams(estimates, cell) or (slowdown > 1 and is_large):
        return "it may be limited by memory bandwidth, which is not modelled"
    if slowdown > 1 and (timed := timed_counterpart(estimates, cell)):
        return f"timed runs at {timed.workers} took at least {slowdown:.1f} times as long as predicted"
    return ""
