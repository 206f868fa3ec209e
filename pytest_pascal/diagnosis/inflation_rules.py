"""Rules about why the same work costs more in parallel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from pytest_pascal.analysis.fitness import FITS_IN_CACHE, peak_bytes
from pytest_pascal.diagnosis.directives import LOOP, TASK
from pytest_pascal.diagnosis.facts import (
    CLEAR_INFLATION,
    Bound,
    Case,
    Copies,
    Crowded,
    Fact,
    Finding,
    Grown,
    Inflated,
    by_place,
    rule,
)
from pytest_pascal.diagnosis.growth import (
    BETWEEN_THREADS,
    MOST_OF_IT,
    STARTS_WORKERS,
    Cause,
    Growth,
    idleness_by,
)
from pytest_pascal.model.profile import Sign
from pytest_pascal.trace.accounting import GIL, IMBALANCE, OVERHEAD, SERIAL, TRANSFER

RULE = "work-inflation"
BANDWIDTH_SLOWDOWN = 1.05  # of copies, beyond noise; the last of them to end is a little late anyway
HANDS_OUT = re.compile(r"GOMP_(task|loop_)|__kmpc_(omp_task|dispatch)|tbb::.*::(spawn|allocate)")
OF_CROWDING = (Cause.SPINNING, Cause.UNTOLD)
OWN_VARIABLE = "Give each thread its own variable and merge them at the end, as a reduction does"
# What happens, and what to do about it.
WORDS: dict[Cause | Sign, tuple[str, str]] = {
    Sign.ATOMIC: (
        "threads contend for one variable with atomic operations",
        f"{OWN_VARIABLE}. If it is a reference count, pass the shared_ptr by reference",
    ),
    Sign.SHARED_WRITE: ("threads keep writing a variable that the others use too", OWN_VARIABLE),
    Sign.FALSE_SHARING: (
        "threads use different variables in one cache line (false sharing), which is written",
        "Work in a local variable and store it once, or align each thread's data to 64 bytes",
    ),
    Cause.LIBRARY_LOCK: (
        "threads contend for a lock inside a library",
        "Call it less often, or use a form of it that keeps its state in each thread",
    ),
    Cause.PAGE_FAULTS: (
        "threads hold each other up in the kernel, which maps and clears fresh pages for them",
        "Allocate each thread's memory once and reuse it, and do not free or unmap it inside the loop",
    ),
    Cause.MEMORY_BANDWIDTH: (
        "memory bandwidth runs out: independent copies slow down too, though they share no data",
        "Move less data: block the loop for the cache, fuse passes, or use smaller types",
    ),
    Cause.DATA_TRANSFER: (
        "time goes on pickling data and sending it between processes",
        "Send large data once (a pool's initializer, or shared memory), return less, and batch the tasks",
    ),
    Cause.OVERSUBSCRIPTION: (
        "more threads are busy than there are CPUs, and they queue behind each other",
        "Keep one level of parallelism: limit the inner pool to one thread (threadpoolctl for BLAS, "
        "OMP_MAX_ACTIVE_LEVELS=1 for OpenMP), or start fewer workers",
    ),
    Cause.REPEATED_WORK: (
        "each worker seems to repeat work that one alone does once",
        "Do it once and share the result, or divide it between the workers",
    ),
    Cause.SPINNING: (
        "threads spin while they wait for another",
        "Shorten what they wait for: do less under the lock, or share out the work before the flag is set. "
        "Let a thread that has no work sleep",
    ),
    Cause.UNTOLD: ("the same work costs more in parallel, and the samples do not tell why", ""),
}
BY_FUNCTION = {  # for a lock inside one
    r"^(rand|_gfortran_\w?rand)": "Give each thread its own generator, such as rand_r or a std::mt19937",
    r"alloc|free|^operator (new|delete)": (
        "Allocate outside the loop, reuse a buffer in each thread, and free memory where it was allocated"
    ),
    r"locale|basic_ios|stringstream": "Make the stream once for each thread, or use std::to_chars",
    r"printf|^f?put|^f?get[cs]|^fwrite|^fread|ostream|_gfortran_(st|transfer)_": (
        "Gather each thread's input or output in a buffer of its own, and pass it on in large pieces"
    ),
    r"rwlock_rdlock": "Even readers write to the lock: take it once for many reads, or copy the data",
}


def remedy_for_a_lock_in(function: str) -> str:
    known = (text for name, text in BY_FUNCTION.items() if re.search(name, function))
    return next(known, WORDS[Cause.LIBRARY_LOCK][1])


def _finding(growth: Growth, because: tuple[Fact, ...], absorbs: bool = False) -> Finding:
    what, remedy = WORDS[growth.sign if growth.cause is Cause.SHARED_WRITE else growth.cause]
    if growth.cause is Cause.LIBRARY_LOCK:
        remedy = remedy_for_a_lock_in(growth.callee)
    where = (f", at {growth.location}" if growth.location else "") + (
        f", in {growth.callee}" if growth.callee else ""
    )
    if growth.cause is Cause.UNTOLD and growth.factor:
        where += f": that line takes {growth.factor:.1f} times as long as at the baseline"
    return Finding(
        what + where,
        RULE,
        growth.share,
        growth.location,
        remedy,
        related=growth.related,
        absorbs=absorbs,
        finer_cause=growth.cause.value,
        because=because,
    )


def _streams(case: Case, copies: Copies) -> bool:
    peak = peak_bytes(case.estimates, case.cell)
    return copies.own_slowdown > BANDWIDTH_SLOWDOWN and not 0 < peak < FITS_IN_CACHE


def _untold(case: Case, inflated: Inflated, grown: Grown) -> Finding | None:
    """Explains growth that the samples do not.

    Copies share no cache lines and repeat nothing, but they do share memory, and the machine's noise."""
    growth = grown.growth
    for copies in case.known(Copies):
        if copies.sharing_costs > max(CLEAR_INFLATION, inflated.share / 2):
            return _finding(grown.repeated or growth, (grown, copies))
        if _streams(case, copies):
            return _finding(replace(growth, cause=Cause.MEMORY_BANDWIDTH), (grown, copies))
        return None
    return _finding(growth, (grown,)) if inflated.beyond_noise else None


def _with_unfairness(case: Case, grown: Grown) -> Finding:
    """Adds the imbalance that contention causes.

    Contention favours one thread, which then finishes first. A replay's threads do not contend, so it shows
    the imbalance that would remain; unless they spin, which they also do there."""
    growth, waits = grown.growth, case.idle(IMBALANCE)
    measured = sum(fact.loss.share for fact in waits)
    remaining = [bound.lost.get(IMBALANCE, 0) for bound in case.known(Bound)]
    if growth.cause not in BETWEEN_THREADS or grown != case.known(Grown)[0] or measured > 2 * growth.share:
        return _finding(growth, (grown,))
    if growth.cause is Cause.SPINNING:
        return _finding(replace(growth, share=growth.share + measured), (grown, *waits), absorbs=True)
    unfair = max(measured - min(remaining, default=measured), 0)
    return _finding(replace(growth, share=growth.share + unfair), (grown,))


def _handing_out(case: Case, grown: Grown) -> Finding:
    """Words a finding on the runtime's queue.

    The runtime's own queue is contended, and the threads that it starves wait for it."""
    growth, waits = grown.growth, case.idle(OVERHEAD)
    location = case.sources.nearest(growth.location, TASK | LOOP)
    return Finding(
        f"the pieces of work at {location} are too small for what {growth.callee} takes to hand them out",
        "fine-grain",
        growth.share + sum(fact.loss.share for fact in waits),
        location,
        "Use larger chunks, or stop making tasks below a certain size",
        absorbs=True,
        because=(grown, *waits),
    )


def short_lived(line: str, share: float, because: tuple[Fact, ...]) -> Finding:
    return Finding(
        f"the workers that are started at {line} live too briefly for what it costs to start them",
        "fine-grain",
        share,
        line,
        "Start them once and keep them in a pool, or give each more work",
        absorbs=True,
        because=because,
    )


@rule(RULE)
def work_inflation(case: Case) -> Iterator[Fact]:
    if case.cell.workers in case.estimates.sweep.unjudged:
        return
    for inflated in (fact for fact in case.known(Inflated) if fact.share > CLEAR_INFLATION):
        confirmed = inflated.beyond_noise or any(
            copies.sharing_costs > CLEAR_INFLATION or _streams(case, copies) for copies in case.known(Copies)
        )
        for grown in case.known(Grown):
            cause = grown.growth.cause
            if cause in (Cause.DATA_TRANSFER, Cause.SERIAL) or (case.known(Crowded) and cause in OF_CROWDING):
                continue  # other rules report these
            if HANDS_OUT.match(grown.growth.callee) and (confirmed or cause is not Cause.UNTOLD):
                yield _handing_out(case, grown)
            elif STARTS_WORKERS.match(grown.growth.callee) and confirmed:
                yield short_lived(grown.growth.location, grown.growth.share, (grown,))
            elif cause is Cause.UNTOLD:
                yield from filter(None, [_untold(case, inflated, grown)])
            elif confirmed or (cause in BETWEEN_THREADS and grown.growth.seen > CLEAR_INFLATION):
                yield _with_unfairness(case, grown)


@rule("oversubscription")
def oversubscription(case: Case) -> Iterator[Fact]:
    """Finds too many busy threads.

    Threads that lack a CPU keep others spinning for them, and are slow to start and to stop."""
    if case.cell.workers in case.estimates.sweep.unjudged:
        return
    for crowded in case.known(Crowded):
        grown = [fact for fact in case.known(Grown) if fact.growth.cause in OF_CROWDING]
        if any(fact.growth.cause is Cause.DATA_TRANSFER for fact in case.known(Grown)[:1]):
            continue  # the threads beyond the workers are those that send
        waits = case.idle(OVERHEAD, IMBALANCE)
        share = sum(fact.growth.share for fact in grown) + sum(fact.loss.share for fact in waits)
        top = grown[0].growth if grown else Growth(Cause.UNTOLD, 0.0, case.breakdown.place)
        if share > CLEAR_INFLATION:
            growth = replace(top, cause=Cause.OVERSUBSCRIPTION, share=share)
            yield _finding(growth, (crowded, *grown, *waits), absorbs=True)


@rule("data-transfer")
def data_transfer(case: Case) -> Iterator[Fact]:
    """Finds time that goes on sending data.

    Between Python processes it is work, and the workers also wait for it."""
    part, line = idleness_by(case.estimates, case.cell, lambda cost: cost.sign is Sign.TRANSFER)
    waits = case.idle(SERIAL, IMBALANCE, OVERHEAD, GIL) if part > MOST_OF_IT else []
    grown = [fact for fact in case.known(Grown) if fact.growth.cause is Cause.DATA_TRANSFER]
    share = sum(fact.growth.share for fact in grown) + part * sum(fact.loss.share for fact in waits)
    if share > CLEAR_INFLATION:
        yield _finding(Growth(Cause.DATA_TRANSFER, share, line), (*grown, *waits), absorbs=True)


@rule("message-transfer")
def message_transfer(case: Case) -> Iterator[Fact]:
    for location, share, facts in by_place(case.idle(TRANSFER), lambda loss: loss.location):
        if share > CLEAR_INFLATION and case.cell.workers not in case.estimates.sweep.unjudged:
            yield Finding(
                "ranks spend their time moving data"
                + (f" at {location}" if location else "")
                + f", in about {sum(fact.loss.count for fact in facts)} calls",
                RULE,
                share,
                location,
                "Send less, join small messages into larger ones, or overlap the transfer with work",
                finer_cause=Cause.DATA_TRANSFER.value,
                because=facts,
            )
