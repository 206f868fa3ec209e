"""Rules about ranks and their messages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from pytest_pascal.analysis.ledger import FOR_A_RANK
from pytest_pascal.diagnosis.constructs import split_by_rank, statement
from pytest_pascal.diagnosis.facts import (
    SMALLEST_FINDING,
    Bound,
    Case,
    Fact,
    Finding,
    Idle,
    Sent,
    Stage,
    by_place,
    rule,
)
from pytest_pascal.diagnosis.farm import Farm, fit_farm
from pytest_pascal.trace.accounting import COLLECTIVE, LATE_RECEIVER, LATE_SENDER, SERIAL, TRANSFER

PEER_LIKE = 1.25  # ranks whose work is within this factor may differ by their CPUs' speed alone


@dataclass(frozen=True, eq=False)
class DependsOn(Fact):
    rank: int
    other: int


@dataclass(frozen=True, eq=False)
class MasterAndWorkers(Fact):
    master: int
    farm: Farm


@rule("depends-on", Stage.REREADING)
def depends_on(case: Case) -> Iterator[Fact]:
    for sent in case.known(Sent):
        names = (f"rank {sent.receiver}", f"rank {sent.sender}")
        waits = [
            fact
            for fact in case.idle(LATE_SENDER)
            if (case.name(fact.loss.worker), case.name(fact.loss.peer)) == names
        ]
        yield DependsOn(
            f"{names[0]} depends on {names[1]}", sent.receiver, sent.sender, because=(*waits, sent)
        )


def _is_a_peer(case: Case, hub: int) -> bool:
    """As in a reduction written by hand: the hub works as much as the others, and while they do."""
    breakdown = case.breakdown
    if f"rank {hub}" not in breakdown.threads:
        return True
    lane = breakdown.threads.index(f"rank {hub}")
    others = median(busy for number, busy in enumerate(breakdown.busy) if number != lane)
    return others / PEER_LIKE < breakdown.busy[lane] - breakdown.alone[lane] < others * PEER_LIKE


def _of_workers(case: Case, facts: list[Idle]) -> list[Idle]:
    """Leaves out the master's waits. A master's waiting for its workers is its job."""
    masters = [f"rank {roles.master}" for roles in case.known(MasterAndWorkers)]
    return [fact for fact in facts if case.name(fact.loss.worker) not in masters]


@rule("star", Stage.STRUCTURE)
def star(case: Case) -> Iterator[Fact]:
    """Finds a master.

    Every other rank exchanges messages with one, and with no other. A chain of three has that shape too,
    round its middle rank."""
    links = {(fact.rank, fact.other): fact for fact in case.known(DependsOn)}
    ranks = range(case.cell.ranks)
    for master in ranks if len(ranks) > 3 else ranks[: len(ranks) - 2]:
        spokes = {pair for rank in ranks if rank != master for pair in ((rank, master), (master, rank))}
        if (
            links.keys() == spokes
            and not _is_a_peer(case, master)
            and (farm := fit_farm(case.estimates, case.cell, master))
        ):
            text = f"rank {master} is a master, and the other {len(ranks) - 1} ranks are its workers"
            yield MasterAndWorkers(text, master, farm, because=tuple(links.values()))


@rule("master-worker")
def master_worker(case: Case) -> Iterator[Fact]:
    for roles in case.known(MasterAndWorkers):
        breakdown, farm, facts = case.breakdown, roles.farm, case.idle(*FOR_A_RANK, TRANSFER, SERIAL)
        if sum(fact.loss.share for fact in _of_workers(case, facts)) < SMALLEST_FINDING:
            continue
        lane = breakdown.threads.index(f"rank {roles.master}")
        overlap = max(breakdown.busy[lane] - breakdown.alone[lane], 0) / breakdown.seconds
        best, now = farm.recommended, case.cell.ranks - 1
        counts = sorted({max(best // 2, 1), best, now, 2 * best})
        times = ", ".join(f"{count}: {farm.seconds(count):.3g} s" for count in counts)
        sends = [route for route in breakdown.messages if route.sender == roles.master]
        waits = [
            fact.loss.other for fact in facts if fact.loss.cause == LATE_SENDER and fact.loss.peer == lane
        ]
        yield Finding(
            f"{roles.text}; master and workers work at once for only {overlap:.0%} of the time",
            "master-worker",
            sum(fact.loss.share for fact in facts),
            waits[0] if waits else sends[0].location,
            f"Use {best} workers ({best + 1} ranks, with the master), the fewest within 5% of the best time "
            f"(predicted, by workers: {times}). "
            "To go further, let the master prepare the next pieces while the workers compute",
            absorbs=True,
            because=(roles, *facts),
        )


def _findings(case: Case, cause: str, name: str, advice: str) -> Iterator[Fact]:
    """Words the waits of ranks.

    A slow CPU also keeps partners waiting, so only what the replay confirms is the code's. The replay buffers
    every send, and so has no say on late receivers."""
    measured = sum(fact.loss.share for fact in case.idle(LATE_SENDER, COLLECTIVE))
    bounds = case.known(Bound) if cause != LATE_RECEIVER and measured else []
    scale = min([1.0, *(sum(bound.lost.values()) / measured for bound in bounds)])
    facts: tuple[Idle, ...]
    for location, share, facts in by_place(_of_workers(case, case.idle(cause)), lambda loss: loss.location):
        top = facts[0].loss
        filled = advice.format(peer=case.name(top.peer), other=top.other or "its call")
        busy = case.breakdown.busy
        if (
            cause != COLLECTIVE
            and 0 <= top.peer < len(busy)
            and busy[top.peer] > PEER_LIKE * busy[top.worker] > 0
        ):
            ratio = f"{busy[top.peer] / busy[top.worker]:.1f} times that of {case.name(top.worker)}"
            filled = f"The work of {case.name(top.peer)} is {ratio}: even it out if you can. {filled}"
        text, related = facts[0].text.rpartition(" (")[0], []
        direct = case.hotspot(None, top.other or location)
        if hotspot := direct or case.hotspot(None, None):  # the partner may have been waiting itself
            related = [statement(case, hotspot)[0], *split_by_rank(case, hotspot)]
            text += f"; {case.name(top.peer) if direct else 'another rank'} was still working at {related[0]}"
            text += f", and its share is set at {' and '.join(related[1:])}" if len(related) > 1 else ""
        yield Finding(
            text,
            name,
            share * scale,
            location,
            filled,
            related=tuple(related),
            because=(*facts, *bounds),
        )


@rule("late-sender")
def late_sender(case: Case) -> Iterator[Fact]:
    advice = "Have {peer} reach {other} sooner, or post MPI_Irecv and work until the data is needed"
    return _findings(case, LATE_SENDER, "late-sender", advice)


@rule("late-receiver")
def late_receiver(case: Case) -> Iterator[Fact]:
    advice = "Have {peer} post its receive before it works, or send with MPI_Isend and work meanwhile"
    return _findings(case, LATE_RECEIVER, "late-receiver", advice)


@rule("wait-at-collective")
def wait_at_collective(case: Case) -> Iterator[Fact]:
    advice = "Even out the work before it, of which {peer} has most, or use a non-blocking collective"
    return _findings(case, COLLECTIVE, "wait-at-collective", advice)
