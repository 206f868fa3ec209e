"""The first facts: where each worker's time went, as far as that recurs from run to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from pytest_pascal.checks.blame import gauge_slowdown
from pytest_pascal.diagnosis.facts import Bound, Case, Copies, Fact, Idle, Inflated, Sent
from pytest_pascal.diagnosis.ledger import busy_share, inflation, pooled_breakdown
from pytest_pascal.model import RunKind
from pytest_pascal.trace import accounting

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


def observe(case: Case) -> Iterator[Fact]:
    estimates, cell = case.estimates, case.cell
    for loss in case.breakdown.losses:
        edges = ("the start", "the end") if loss.cause in BETWEEN_CALLS else ("a call", "a call")
        places = {"at": loss.location or edges[0], "other": loss.other or edges[1]}
        what = WORDS.get(loss.cause, "{who} waited at {at}").format(
            who=case.name(loss.worker), peer=case.name(loss.peer), **places
        )
        yield Idle(f"{what} ({loss.share:.1%} of all time)", loss)
    for route in case.breakdown.messages:
        text = f"rank {route.sender} sent {route.count} messages to rank {route.receiver} at {route.location}"
        yield Sent(text, route.sender, route.receiver)
    if replayed := pooled_breakdown(estimates, cell, RunKind.REPLAY):
        lost: dict[str, float] = defaultdict(float)
        for loss in replayed.losses:
            lost[loss.cause] += loss.share
        yield Bound(f"a replay with a CPU for every thread loses {sum(lost.values()):.1%}", dict(lost))
    if not estimates.has_ratio(cell):
        return
    share = inflation(estimates, cell)
    yield Inflated(f"the work itself took longer than at the baseline ({share:.1%} of all time)", share)
    controlled = estimates.controlled_efficiency(cell)
    if controlled is not None:
        alone = estimates.time(estimates.baseline(cell))
        slowdowns = [seconds / alone for seconds in estimates.seconds(cell, kind=RunKind.CONTROL).values()]
        gauge = gauge_slowdown(estimates.with_extra_rounds, cell)
        sharing = busy_share(estimates, cell) - (controlled + controlled.high) / 2
        text = f"independent copies side by side took {median(slowdowns):.2f} times as long as one alone"
        text += f", and a cache-resident loop {gauge.value:.2f} times" if gauge else ""
        yield Copies(text, median(slowdowns), gauge.value if gauge else None, sharing)
