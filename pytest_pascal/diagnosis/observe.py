"""The first facts: where each worker's time went, as far as that recurs from run to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.fitness import gauged_slowdown, is_contended
from pytest_pascal.analysis.ledger import busy_share, inflation, pooled_breakdown, useful_share
from pytest_pascal.diagnosis.facts import (
    CLEAR_INFLATION,
    Bound,
    Case,
    Copies,
    Crowded,
    Fact,
    Grown,
    Idle,
    Inflated,
    Sent,
)
from pytest_pascal.diagnosis.growth import STARTS_WORKERS, Cause, Growth, find_growth, profiles
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.model.profile import Cost, Sign
from pytest_pascal.trace import accounting

LONG_QUEUE = 0.15  # threads for each CPU; a main thread that only hands work out stays far below it
BETWEEN_CALLS = (accounting.SERIAL, accounting.IMBALANCE)
WORDS = {
    accounting.SERIAL: "{who} worked alone after {at}, until {other}",
    accounting.IMBALANCE: "{who} was still working after {at} when others had finished",
    accounting.OVERHEAD: "threads were being started, stopped or handed work at {at}",
    accounting.LOCK: "{who} waited for the lock at {at}",
    accounting.GIL: "{who} waited for the GIL",
    accounting.LATE_SENDER: "{who} waited at {at} for {peer}'s send at {other}",
    accounting.LATE_RECEIVER: "{who} waited at {at} for {peer}'s receive at {other}",
    accounting.COLLECTIVE: "{who} waited in the collective at {at} for {peer}",
    accounting.TRANSFER: "{who} was transferring data at {at}",
}


def _is_beyond_noise(estimates: Estimates, cell: Cell) -> bool:
    """Says whether inflation remains when the runs' spread and the machine get the benefit of the doubt."""
    gauged, ratio = gauged_slowdown(estimates, cell), estimates.efficiency_ratio(cell)
    is_watched = gauged or all(run.uneven is not None for run in estimates.runs(cell))
    if not is_watched or is_contended(estimates, cell):
        return False
    most = useful_share(estimates, cell) * ratio.cases[1].high / ratio.estimate.value * (gauged or 1)
    return bool(busy_share(estimates, cell) - most > CLEAR_INFLATION)


def _inflation(case: Case) -> Iterator[Fact]:
    estimates, cell = case.estimates, case.cell
    share = inflation(estimates, cell)
    text = f"the work itself took longer than at the baseline ({share:.1%} of all time)"
    yield (inflated := Inflated(text, share, _is_beyond_noise(estimates, cell)))
    found, repeated = find_growth(estimates, cell)
    for growth in found:
        taken = f"{growth.factor:.1f} times the time" if growth.factor else "time"
        line = growth.location or "code without lines"
        text = f"{line} took {taken} that it {'took' if growth.factor else 'did not'} at the baseline"
        text += f", and its samples showed: {growth.sign.value}" if growth.sign is not Sign.NONE else ""
        yield Grown(text, growth, repeated if growth.cause is Cause.UNTOLD else None, because=(inflated,))
    if not found and share > 0:
        growth = Growth(Cause.UNTOLD, share, case.callers.of(case.breakdown.place))
        yield Grown("no stack samples show where", growth, because=(inflated,))


def own_queue(estimates: Estimates, cell: Cell) -> float:
    """Gives the mean number of threads that wait behind the program's own, for each CPU."""
    runs = [run for run in estimates.runs(cell) if run.queued and run.threads_seen > cell.workers]
    timed = [max(run.queued - run.contention, 0) / (run.observed or run.times)[PROGRAM] for run in runs]
    # Other processes cannot hide it from a profile, but that misses the wait of a thread that was just woken.
    sampled = [profile.runnable - cell.workers for profile in profiles(estimates, cell)]
    return max(0.0, *(median(queues or [0.0]) for queues in (timed, sampled))) / cell.workers


def _is_no_work(cost: Cost) -> bool:
    """Says whether a cost is no work.

    A pool's parent starts and feeds its workers, and a program's own loop may keep a thread spinning. Those
    threads queue for the CPUs too, but fewer workers are not the remedy."""
    spins = cost.sign is Sign.SPINNING and cost.stack and not cost.callee
    return bool(spins or cost.sign is Sign.TRANSFER or STARTS_WORKERS.match(cost.callee))


def _crowding(estimates: Estimates, cell: Cell) -> Iterator[Fact]:
    costs = [cost for profile in profiles(estimates, cell) for cost in profile.costs]
    other, sampled = (sum(cost.seconds for cost in each) for each in (filter(_is_no_work, costs), costs))
    wanting = 1 + own_queue(estimates, cell)
    working = wanting * (1 - other / (sampled or 1))
    if working - 1 - own_queue(estimates, estimates.baseline(cell)) > LONG_QUEUE:
        yield Crowded(
            f"about {wanting * cell.workers:.1f} threads at a time wanted one of {cell.workers} CPUs"
        )


def _own_slowdown(estimates: Estimates, cell: Cell) -> float:
    """Gives the least by which copies slow down, beyond what the CPUs do to each other."""
    copies = estimates.slowdown_of_copies(cell)
    if not copies or copies.count < stats.FEWEST:
        return 1.0
    return copies.low / (gauged_slowdown(estimates, cell, RunKind.CONTROL) or 1)


def observe(case: Case) -> Iterator[Fact]:
    estimates, cell = case.estimates, case.cell
    for loss in map(case.callers.in_loss, case.breakdown.losses):
        edges = ("the start", "the end") if loss.cause in BETWEEN_CALLS else ("a call", "a call")
        places = {"at": loss.location or edges[0], "other": loss.other or edges[1]}
        what = WORDS.get(loss.cause, "{who} waited at {at}").format(
            who=case.name(loss.worker), peer=case.name(loss.peer), **places
        )
        yield Idle(f"{what} ({loss.share:.1%} of all time)", loss)
    for route in case.breakdown.messages:
        place = case.callers.of(route.location) or "a call"
        text = f"rank {route.sender} sent {route.count} messages to rank {route.receiver} at {place}"
        yield Sent(text, route.sender, route.receiver)
    if replayed := pooled_breakdown(estimates, cell, RunKind.REPLAY):
        lost: dict[str, float] = defaultdict(float)
        for loss in replayed.losses:
            lost[loss.cause] += loss.share
        yield Bound(f"a replay with a CPU for every thread loses {sum(lost.values()):.1%}", dict(lost))
    if not estimates.has_ratio(cell):
        return
    yield from _inflation(case)
    yield from _crowding(estimates, cell)
    controlled = estimates.controlled_efficiency(cell)
    if controlled is not None:
        alone = estimates.time(estimates.baseline(cell))
        slowdowns = [seconds / alone for seconds in estimates.seconds(cell, kind=RunKind.CONTROL).values()]
        sharing = busy_share(estimates, cell) - (controlled + controlled.high) / 2
        text = f"independent copies side by side took {median(slowdowns):.2f} times as long as one alone"
        yield Copies(text, _own_slowdown(estimates, cell), sharing)
