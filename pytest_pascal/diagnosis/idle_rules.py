"""Rules about idle workers whose work is not uneven: too few can work, they sleep, or they start late."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from msgspec.structs import replace

from pytest_pascal.analysis.interpolation import FEW_AT_ONCE
from pytest_pascal.analysis.ledger import FOR_A_RANK, breakdowns_of
from pytest_pascal.analysis.self_check import timed_counterpart
from pytest_pascal.diagnosis.contention_rules import OFTEN
from pytest_pascal.diagnosis.facts import (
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
from pytest_pascal.diagnosis.growth import MOST_OF_IT, STARTS_WORKERS, idleness_by
from pytest_pascal.diagnosis.schedules import schedule_advice
from pytest_pascal.diagnosis.source import split
from pytest_pascal.diagnosis.thread_rules import are_in_turns, uneven_line
from pytest_pascal.model import Loss, TimeBreakdown
from pytest_pascal.model.profile import MAIN_WAITING
from pytest_pascal.trace.accounting import (
    COLLECTIVE,
    GIL,
    IMBALANCE,
    LATE_AT_THE_MARK,
    LATE_START,
    OVERHEAD,
    SERIAL,
    WAITING,
)
from pytest_pascal.trace.sleeps import SLEEPING

LIMITED, START_UP = "limited-concurrency", "start-up"
SLEEPS = re.compile(r"(clock_)?nanosleep|u?sleep$|thrd_sleep|time\.sleep")
STARTED_ONCE = (
    4  # threads for each worker. A pool has a few of its own, and a new pool for each step has more.
)
NO_WORK = 0.05  # of the busiest worker's: what one without a task spends on its start
ALWAYS_BUSY, OFTEN_IDLE = 0.85, 0.7  # of the time


def _reading(breakdowns: list[TimeBreakdown], cause: str) -> Loss | None:
    """Gives the largest reading of that cause, with its median share over all runs."""
    found = [
        max((each for each in own.readings if each.cause == cause), key=lambda each: each.share, default=None)
        for own in breakdowns
    ]
    share = median([each.share if each else 0.0 for each in found] or [0.0])
    return replace(next(filter(None, found)), share=share) if share else None


def _reread(reading: Loss, text: str, facts: list[Idle]) -> Iterator[Idle]:
    """Puts the waits down to the reading, if it explains most of them."""
    if reading.share >= max(SMALLEST_FINDING, MOST_OF_IT * sum(fact.loss.share for fact in facts)):
        yield Idle(text, reading, because=tuple(facts))


def _sleeping_line(case: Case, loss: Loss) -> str:
    costs = [cost for run in case.profile_runs if run.profile for cost in run.profile.costs]
    sleeps = (cost.stack[-1] for cost in costs if cost.stack and SLEEPS.match(cost.callee))
    return loss.location if split(loss.location)[1] else next(sleeps, case.callers.of(loss.location))


@rule("asleep", Stage.REREADING_FIRST)
def asleep(case: Case) -> Iterator[Fact]:
    """Finds sleeps in the timed runs. They last as long with more workers, where they weigh more."""
    estimates, waits = case.estimates, case.idle(SERIAL, IMBALANCE, OVERHEAD)
    cell = case.cell if estimates.runs(case.cell) else timed_counterpart(estimates, case.cell)
    timed = breakdowns_of(estimates, cell) if cell else []
    if not (loss := _reading(timed, SLEEPING)):
        return
    lost = loss.share * timed[len(timed) // 2].seconds
    share = (
        loss.share
        if cell == case.cell
        else min(lost / case.breakdown.seconds, sum(fact.loss.share for fact in waits))
    )
    loss = replace(loss, share=share, location=_sleeping_line(case, loss))
    text = f"threads slept at {loss.location}, and then there was work ({share:.1%} of all time)"
    yield from list(_reread(loss, text, waits)) or [Idle(text, loss)]


@rule(SLEEPING)
def sleeping(case: Case) -> Iterator[Fact]:
    for fact in case.idle(SLEEPING):
        loss, slower = (
            fact.loss,
            (*case.known(Inflated), *case.known(Grown)),
        )  # In the trace, a sleep is work.
        yield Finding(
            f"threads sleep at {loss.location}, for {loss.grain * 1e3:.2g} ms at a time, while work waits",
            SLEEPING,
            loss.share,
            loss.location,
            "Wait on a condition variable or a queue, and wake the sleeper when there is work",
            absorbs=True,
            because=(fact, *slower),
        )


@rule("started-late", Stage.REREADING_FIRST)
def started_late(case: Case) -> Iterator[Fact]:
    waits = case.idle(SERIAL, IMBALANCE, OVERHEAD)
    started = max(
        len(case.breakdown.threads),
        *(run.threads_started for run in case.estimates.sweep.runs if run.cell == case.cell),
    )
    often = sum(fact.loss.share for fact in case.idle(SERIAL, OVERHEAD) if fact.loss.count > OFTEN)
    is_recurring = often > MOST_OF_IT * sum(fact.loss.share for fact in waits)
    if are_in_turns(case) or is_recurring or started > STARTED_ONCE * case.cell.workers:
        return
    starter = starting_line(case)
    part, line = idleness_by(case.estimates, case.cell, lambda cost: cost.stack[-1:] == (starter,))
    loss = _reading([case.breakdown], LATE_START)
    if loss:  # The first to start is also the first to end, and then waits as long.
        loss = replace(loss, share=min(2 * loss.share, sum(fact.loss.share for fact in waits)))
    if part > MOST_OF_IT:
        loss = Loss(
            LATE_START, part * sum(fact.loss.share for fact in waits), line, grain=loss.grain if loss else 0.0
        )
    if loss:
        place = (
            loss.location
            if split(loss.location)[1]
            else starting_line(case) or case.callers.of(loss.location)
        )
        yield from _reread(
            replace(loss, location=place),
            f"workers started late at {place} ({loss.share:.1%} of all time)",
            waits,
        )


def starting_line(case: Case) -> str:
    costs = (cost for run in case.profile_runs if run.profile for cost in run.profile.costs)
    return next((cost.stack[-1] for cost in costs if cost.stack and STARTS_WORKERS.match(cost.callee)), "")


@rule(START_UP)
def start_up(case: Case) -> Iterator[Fact]:
    for fact in case.idle(LATE_START):
        loss = fact.loss
        apart = f", and the last begins {loss.grain * 1e3:.3g} ms after the first" if loss.grain else ""
        yield Finding(
            f"workers are started one after another{f' at {loss.location}' if loss.location else ''}{apart}",
            START_UP,
            loss.share,
            loss.location,
            "Start them once and keep them, and let each prepare its own share after it has started",
            absorbs=True,
            because=(fact,),
        )


@rule("before-the-mark", Stage.REREADING_FIRST)
def before_the_mark(case: Case) -> Iterator[Fact]:
    if loss := _reading(breakdowns_of(case.estimates, case.cell) or [case.breakdown], LATE_AT_THE_MARK):
        waits = case.idle(*FOR_A_RANK, SERIAL, IMBALANCE)
        text = f"the last worker reached the mark at {loss.location} {loss.grain:.2g} s after the first"
        yield from _reread(loss, text, waits) if waits else ()


@rule("wait-for-set-up")
def wait_for_set_up(case: Case) -> Iterator[Fact]:
    for fact in case.idle(LATE_AT_THE_MARK):
        wait = max(
            (each.loss for each in fact.because if isinstance(each, Idle)), key=lambda loss: loss.share
        )
        barrier = "MPI_Barrier" if case.estimates.sweep.mpi else "a barrier"
        # What the late worker does before its mark looks like more work, and has the same cause.
        inflation = sum(each.share for each in case.known(Inflated))
        extra = min(inflation, fact.loss.share)
        grown = (*case.known(Inflated), *case.known(Grown)) if extra > MOST_OF_IT * inflation else ()
        yield Finding(
            f"the wait at {wait.location or wait.other} is for work before the mark: {fact.text}",
            "wait-at-collective"
            if wait.cause == COLLECTIVE
            else wait.cause
            if wait.cause in FOR_A_RANK
            else "load-imbalance",
            fact.loss.share + extra,
            wait.location or wait.other,
            f"To judge the marked code alone, put {barrier} before the mark",
            related=(fact.loss.location,),
            absorbs=True,
            because=(fact, *grown),
        )


def _processes_at_work(case: Case) -> list[float]:
    """Gives the work of each process besides the first, most first, if there is one for each worker."""
    work: dict[str, float] = defaultdict(float)
    for name, seconds in zip(case.breakdown.threads, case.breakdown.busy, strict=True):
        work[name.partition("thread")[0]] += seconds
    others = sorted(
        (seconds for process, seconds in work.items() if process.startswith("process")), reverse=True
    )
    return others if case.cell.workers <= len(others) <= case.cell.workers + 1 else []


@rule("in-a-process-pool", Stage.REREADING)
def in_a_process_pool(case: Case) -> Iterator[Fact]:
    """Rereads the waits of a process pool.

    A task that runs while no other does looks like serial work. The GIL is the parent's, whose threads
    hand the tasks out."""
    if not case.estimates.sweep.python or not (work := _processes_at_work(case)):
        return
    line, able = case.python_line(MAIN_WAITING), sum(seconds > NO_WORK * work[0] for seconds in work)
    for fact in case.idle(SERIAL):
        if line and case.name(fact.loss.worker).startswith("process"):
            loss = replace(fact.loss, cause=IMBALANCE, location=line, other=line, at_once=able)
            yield Idle("it was a task of the pool that ran alone", loss, because=(fact,))
    for fact in case.idle(GIL):
        loss = replace(fact.loss, cause=OVERHEAD, location=line, other=line)
        yield Idle("they were the parent's threads, which hand out the tasks", loss, because=(fact,))


def _has_a_bottleneck(breakdown: TimeBreakdown) -> bool:
    """Says whether one thread never rests while the others do, as one that feeds them."""
    second, first = [0.0, 0.0, *sorted(breakdown.busy)][-2:]
    return first > ALWAYS_BUSY * breakdown.seconds and second < OFTEN_IDLE * breakdown.seconds


@rule("few-at-once", Stage.REREADING_LAST)
def few_at_once(case: Case) -> Iterator[Fact]:
    """Rereads imbalance. Uneven work begins with all at work, and these never are."""
    for fact in case.idle(IMBALANCE) if not are_in_turns(case) else ():
        loss = fact.loss
        is_few = 0 < loss.at_once <= FEW_AT_ONCE * case.cell.threads
        if is_few and (loss.at_once == 1 or loss.team or not _has_a_bottleneck(case.breakdown)):
            text = f"no more than {loss.at_once} worked at one time there"
            yield Idle(text, replace(loss, cause=LIMITED), because=(fact,))


@rule(LIMITED)
def limited_concurrency(case: Case) -> Iterator[Fact]:
    waiting = _reading([case.breakdown], WAITING)
    queue = case.callers.of(waiting.location) if waiting else ""

    def place(loss: Loss) -> str:
        handed_out = case.python_line(MAIN_WAITING) or (queue if split(queue)[1] else "")
        return (handed_out if not loss.team else "") or uneven_line(case, replace(loss, cause=IMBALANCE))

    for location, share, facts in by_place(case.idle(LIMITED), place):
        top, workers = facts[0].loss, case.cell.threads
        able = top.team if 0 < top.team < workers else top.at_once
        text = f"only {able} of {workers} workers can ever work" + (f" at {location}" if location else "")
        if 0 < top.team < workers:
            why = f"it runs with a team of {'one' if able == 1 else able}"
            remedy = (
                "Give it the whole team: look for a num_threads or if clause, for a region round it, "
                "and for an omp_set_num_threads that is never undone"
            )
        else:
            why = "too few iterations, chunks, tasks or tokens are handed out at a time"
            remedy = schedule_advice(case, location, share, only_with_chunks=True) or (
                "Hand out more at a time: split the pieces, collapse nested loops, or raise the limit on them"
            )
        yield Finding(f"{text}: {why}", LIMITED, share, location, remedy, absorbs=True, because=facts)
