"""Rules about what threads cost each other: locks, the GIL, and handing work out."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_pascal.diagnosis.constructs import directive_for
from pytest_pascal.diagnosis.directives import EXCLUSIVE, WORK_SHARING
from pytest_pascal.diagnosis.facts import (
    CLEAR_INFLATION,
    SMALLEST_FINDING,
    Case,
    Fact,
    Finding,
    Grown,
    Idle,
    Inflated,
    Stage,
    by_place,
    rule,
)
from pytest_pascal.diagnosis.growth import MOST_OF_IT, STARTS_WORKERS, Cause, Growth, idleness_by
from pytest_pascal.diagnosis.inflation_rules import remedy_for_a_lock_in, short_lived
from pytest_pascal.diagnosis.source import split
from pytest_pascal.model import Loss
from pytest_pascal.model.profile import MAIN_WAITING, MAIN_WORKING, THREADS
from pytest_pascal.programs.python_child.watcher import AT_LOCK, INTERPRETING
from pytest_pascal.trace.accounting import FINE_GRAIN, GIL, IMBALANCE, LOCK, OVERHEAD, SERIAL

OFTEN = 100  # times in a run; fewer are a program's phases, and not its grain
LONG_AT_THE_GIL = 0.1  # of all time; threads that release it still wait for it a little
SYNCHRONISES = re.compile(
    "GOMP_|omp_|__kmp|lib[gi]?omp|pthread_(mutex|spin|cond|barrier|create|join|rwlock_wr)|sem_|mtx_"
)
IN_A_LIBRARY = re.compile(r"lib(?![gi]?omp|tbb|python).*\+0x")  # those three lock on the program's behalf
HOLD_IT_LESS = (
    "Do less while holding it, or give each thread its own result and merge once, as in a reduction"
)
KNOCK_ON = 4  # times its own cost: what a lock or a fork may add to the work round it, by moving its data


@rule("python-lock", Stage.REREADING)
def python_lock(case: Case) -> Iterator[Fact]:
    """Rereads waits for a Python lock.

    In the trace, a Python thread that waits for a lock looks like one that waits for work."""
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


def _synchronises(growth: Growth) -> bool:
    """Says whether the growth lies in synchronisation.

    The C library's function that wakes a lock's next holder has no name."""
    waking = growth.cause is Cause.LIBRARY_LOCK and growth.callee.startswith("libc.so")
    return waking or bool(SYNCHRONISES.match(growth.callee))


def _with_inflation(
    case: Case, share: float, facts: tuple[Idle, ...], frequent: bool
) -> tuple[float, tuple[Fact, ...]]:
    """Adds the slower work round a wait.

    Very frequent locking or forking also slows the work around it, through shared cache lines."""
    inflated = [fact for fact in case.known(Inflated) if fact.share > CLEAR_INFLATION]
    largest = max(case.idle(LOCK, OVERHEAD), key=lambda fact: fact.loss.share)
    growths = [fact.growth for fact in case.known(Grown)]
    own = sum(growth.share for growth in growths if _synchronises(growth))
    others = [growth for growth in growths if growth.cause is not Cause.UNTOLD or growth.factor]
    unrelated = sum(growth.share for growth in others) - own > KNOCK_ON * (share + own)
    related = (frequent or own > SMALLEST_FINDING) and not unrelated and share + own >= SMALLEST_FINDING / 2
    if inflated and largest in facts and related:
        return share + inflated[0].share, (*facts, inflated[0])
    return share, facts


def _library_function(case: Case, waits: Idle) -> str:
    """Gives the one that took the lock, where the user's line only calls a library."""
    places = (loss.location for loss in case.breakdown.losses if loss.cause == LOCK)
    own = (at for at in places if IN_A_LIBRARY.match(at) and case.callers.of(at, LOCK) == waits.loss.location)
    return case.callers.of(next(own, "")) if split(waits.loss.location)[1] else ""


@rule("lock-contention")
def lock_contention(case: Case) -> Iterator[Fact]:
    for location, share, facts in by_place(
        case.idle(LOCK), lambda loss: case.sources.nearest(loss.location, EXCLUSIVE, 1)
    ):
        waits, function = sum(fact.loss.count for fact in facts), _library_function(case, facts[0])
        total, because = _with_inflation(
            case, share, facts, waits > OFTEN or facts[0].loss.grain < FINE_GRAIN
        )
        lock = f"a lock of {function}, called" if function else "the lock"
        yield Finding(
            f"threads queue for {lock} at {location}, about {waits} times",
            "lock-contention",
            total,
            location,
            remedy_for_a_lock_in(function) if function else HOLD_IT_LESS,
            absorbs=True,
            finer_cause=Cause.LIBRARY_LOCK.value if function else "",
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
        # A replay counts only those that it ran.
        times = f" ({top.count} times)" if case.estimates.runs(case.cell) else ""
        where = f" at {location}" if location else ""
        yield Finding(
            f"the pieces of work{where} are too small for what it costs to hand them out{times}",
            "fine-grain",
            total,
            location,
            "Use larger chunks, or start the threads once outside the enclosing loop",
            absorbs=True,
            because=because,
        )


@rule("starting-threads")
def starting_threads(case: Case) -> Iterator[Fact]:
    """Finds threads that are started too often.

    In the trace, the time that it takes to start one thread after another looks like serial work."""
    part, line = idleness_by(case.estimates, case.cell, lambda cost: STARTS_WORKERS.match(cost.callee))
    waits = case.idle(OVERHEAD, SERIAL)
    facts = [fact for fact in waits if fact.loss.count > OFTEN or fact.loss.share < SMALLEST_FINDING]
    if any(fact.loss.count > OFTEN for fact in facts) and part > MOST_OF_IT:
        inflated = [fact for fact in case.known(Inflated) if fact.share > 0]
        share = sum(fact.loss.share for fact in facts) + sum(fact.share for fact in inflated)
        yield short_lived(line, share, (*facts, *inflated))


@rule("gil")
def gil(case: Case) -> Iterator[Fact]:
    facts = case.idle(GIL)
    share = sum(fact.loss.share for fact in facts)
    if share > LONG_AT_THE_GIL:
        inflated = [fact for fact in case.known(Inflated) if fact.share > 0]
        line = case.python_line(INTERPRETING, THREADS, MAIN_WORKING)
        share += sum(fact.share for fact in inflated)
        yield Finding(
            f"threads take turns at the GIL to run Python code{f' at {line}' if line else ''}",
            "gil",
            share,
            line,
            "Use a process pool, free-threaded Python, or code that releases the GIL (NumPy, Numba)",
            absorbs=True,
            because=(*facts, *inflated),
        )
