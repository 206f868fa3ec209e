"""Rules about what threads cost each other: locks, the GIL, handing work out, and shared memory."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from pytest_pascal.diagnosis.constructs import WORK_SHARING, directive_for, shared_write
from pytest_pascal.diagnosis.facts import Case, Copies, Fact, Finding, Idle, Inflated, by_place, rule
from pytest_pascal.kernels.python_child.watcher import (
    AT_LOCK,
    INTERPRETING,
    MAIN_WAITING,
    MAIN_WORKING,
    THREADS,
)
from pytest_pascal.model import Loss
from pytest_pascal.trace.accounting import FINE_GRAIN, GIL, IMBALANCE, LOCK, OVERHEAD, SERIAL

CLEAR_INFLATION = 0.08
BANDWIDTH_SLOWDOWN = 1.15
OFTEN = 100


@rule("python-lock")
def python_lock(case: Case) -> Iterator[Fact]:
    """In the trace, a Python thread that waits for a lock looks like one that waits for work."""
    if line := case.python_line(AT_LOCK):
        facts = [fact for fact in case.idle(SERIAL, IMBALANCE) if fact.loss.worker]
        loss = Loss(
            LOCK,
            sum(fact.loss.share for fact in facts),
            line,
            count=sum(fact.loss.count for fact in facts),
            grain=1.0,
        )
        yield from [Idle(f"threads were seen waiting at {line}", loss, because=tuple(facts))] if facts else []


def _with_inflation(
    case: Case, share: float, facts: tuple[Idle, ...], frequent: bool
) -> tuple[float, tuple[Fact, ...]]:
    """Very frequent locking or forking also slows the work around it, through shared cache lines."""
    inflated = [fact for fact in case.known(Inflated) if fact.share > 0]
    largest = max(fact.loss.share for fact in case.known(Idle))
    if not frequent or not inflated or share < max(largest / 2, 0.02):
        return share, facts
    return share + inflated[0].share, (*facts, inflated[0])


@rule("lock-contention")
def lock_contention(case: Case) -> Iterator[Fact]:
    for location, share, facts in by_place(
        case.idle(LOCK), lambda loss: case.sources.nearest(loss.location, r"omp\s+(critical|ordered)", 1)
    ):
        waits = sum(fact.loss.count for fact in facts)
        total, because = _with_inflation(
            case, share, facts, waits > OFTEN or facts[0].loss.grain < FINE_GRAIN
        )
        yield Finding(
            f"threads queue for the lock at {location}, about {waits} times",
            "lock-contention",
            total,
            location,
            "Do less while holding it, or give each thread its own result and merge once, "
            f"as a reduction does: up to {total:.2f} more efficiency.",
            absorbs=True,
            because=because,
        )


@rule("fine-grain")
def fine_grain(case: Case) -> Iterator[Fact]:
    def place(loss: Loss) -> str:
        return (
            directive_for(case, replace(loss, other=""), WORK_SHARING)
            or loss.location
            or case.python_line(MAIN_WAITING)
        )

    for location, share, facts in by_place(case.idle(OVERHEAD), place):
        top = facts[0].loss
        total, because = _with_inflation(case, share, facts, top.count > OFTEN and top.grain < FINE_GRAIN)
        yield Finding(
            f"the pieces of work at {location} are too small for what it costs to hand them out "
            f"({top.count} times)",
            "fine-grain",
            total,
            location,
            "Use larger chunks, or start the threads once outside the enclosing loop: "
            f"up to {total:.2f} more efficiency.",
            absorbs=True,
            because=because,
        )


@rule("gil")
def gil(case: Case) -> Iterator[Fact]:
    facts = case.idle(GIL)
    share = sum(fact.loss.share for fact in facts)
    if share > 0.1:
        inflated = [fact for fact in case.known(Inflated) if fact.share > 0]
        line = case.python_line(INTERPRETING, THREADS, MAIN_WORKING)
        share += sum(fact.share for fact in inflated)
        yield Finding(
            f"threads take turns at the GIL to run Python code{f' at {line}' if line else ''}",
            "gil",
            share,
            line,
            "Use a process pool, free-threaded Python, or code that releases the GIL (NumPy, "
            f"Numba's nogil): up to {share:.2f} more efficiency.",
            absorbs=True,
            because=(*facts, *inflated),
        )


@rule("work-inflation")
def work_inflation(case: Case) -> Iterator[Fact]:
    """Copies share no cache lines, but they do share memory bandwidth, and the machine's noise."""
    sweep = case.estimates.sweep
    if case.cell.workers in sweep.unjudged:
        return
    for inflated in case.known(Inflated):
        for copies in case.known(Copies) if inflated.share > CLEAR_INFLATION else []:
            streams = copies.gauge and copies.slowdown > BANDWIDTH_SLOWDOWN * max(copies.gauge, 1)
            if copies.sharing_costs > CLEAR_INFLATION and copies.sharing_costs > inflated.share / 2:
                location, same = shared_write(case)
                cause = "threads contend for one variable" if same else "false sharing is likely"
                advice = (
                    "Give each thread its own variable, or pad per-thread data to 64 bytes, "
                    "and merge at the end"
                )
                if sweep.mpi and case.cell.threads == 1:  # ranks share no cache lines
                    location, cause = "", "work that each rank repeats"
                    advice = "Share out what every rank now does in full, such as set-up"
                elif location == case.breakdown.place:
                    cause, advice = (
                        "false sharing, or work that each worker repeats",
                        "Look for data that several write, and for set-up that each does",
                    )
                text = f"the same work costs more in parallel, though not in independent copies: {cause}"
            elif streams:
                location, text = (
                    case.breakdown.place,
                    "the same work costs more in parallel and in copies, though a cache-resident loop "
                    "does not: memory bandwidth",
                )
                advice = "Move less data: block the loop for the cache, fuse passes, or use smaller types"
            else:
                continue
            advice += f": up to {inflated.share:.2f} more efficiency."
            yield Finding(
                f"{text} at {location}" if location else text,
                "work-inflation",
                inflated.share,
                location,
                advice,
                because=(inflated, copies),
            )
