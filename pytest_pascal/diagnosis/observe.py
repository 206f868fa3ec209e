"""The first facts: where each worker's time went, as far as that recurs from run to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.facts import Bound, Case, Copies, Fact, Idle, Inflated, Sent
from pytest_pascal.model import Cell, Loss, Role, TimeBreakdown
from pytest_pascal.trace import accounting

STEADY = 0.05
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


def pooled_account(estimates: Estimates, cell: Cell, role: Role = "timed") -> TimeBreakdown | None:
    """The run of middling length, with each loss replaced by its median over all runs."""
    accounts = sorted(
        (run.account for run in estimates.runs(cell, role) if run.account), key=lambda a: a.seconds
    )
    if not accounts:
        return None
    typical = accounts[(len(accounts) - 1) // 2]
    shares: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0] * len(accounts))
    examples: dict[tuple[str, ...], Loss] = {}
    for number, account in enumerate(accounts):
        for loss in account.losses:
            key = (loss.cause, loss.location, loss.other if loss.cause == accounting.SERIAL else "")
            shares[key][number] += loss.share
            if account is typical or key not in examples:
                examples[key] = max(examples.get(key, loss), loss, key=lambda each: each.share)
    losses = [
        replace(examples[key], share=median(values)) for key, values in shares.items() if median(values) > 0
    ]
    shown = next((account for account in accounts if account.timeline), typical)
    losses.sort(key=lambda loss: -loss.share)
    return replace(typical, losses=losses, timeline=shown.timeline, worst=shown.worst)


def busy_share(estimates: Estimates, cell: Cell) -> float:
    accounts = [run.account for run in estimates.runs(cell) if run.account]
    return (
        median(sum(account.busy) / (account.seconds * cell.workers) for account in accounts)
        if accounts
        else 1.0
    )


def inflation(estimates: Estimates, cell: Cell) -> float:
    """The share of all workers' time by which their work exceeds the baseline's."""
    return busy_share(estimates, cell) - estimates.efficiency(cell) * busy_share(
        estimates, estimates.baseline(cell)
    )


def observe(case: Case) -> Iterator[Fact]:
    estimates, cell = case.estimates, case.cell
    for loss in case.account.losses:
        edges = ("the start", "the end") if loss.cause in BETWEEN_CALLS else ("a call", "a call")
        places = {"at": loss.location or edges[0], "other": loss.other or edges[1]}
        what = WORDS.get(loss.cause, "{who} waited at {at}").format(
            who=case.name(loss.worker), peer=case.name(loss.peer), **places
        )
        yield Idle(f"{what} ({loss.share:.1%} of all time)", loss)
    for route in case.account.messages:
        text = f"rank {route.sender} sent {route.count} messages to rank {route.receiver} at {route.location}"
        yield Sent(text, route.sender, route.receiver)
    if replayed := pooled_account(estimates, cell, "structure"):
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
        slowdowns = [seconds / alone for seconds in estimates.seconds(cell, role="control").values()]
        steady = len(slowdowns) > 2 and stats.robust_deviation(stats.logs(slowdowns)) < STEADY
        sharing = busy_share(estimates, cell) - (controlled + controlled.high) / 2
        text = f"independent copies side by side took {median(slowdowns):.2f} times as long as one alone"
        yield Copies(text, median(slowdowns), steady, sharing)
