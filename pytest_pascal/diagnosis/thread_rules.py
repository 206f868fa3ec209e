"""Rules about how threads share work."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

from pytest_pascal.analysis.accounting import FINE_GRAIN, GIL, IMBALANCE, LOCK, OVERHEAD, SERIAL
from pytest_pascal.diagnosis.facts import Bound, Case, Copies, Fact, Finding, Idle, Inflated, by_place, rule
from pytest_pascal.diagnosis.schedules import best_schedule
from pytest_pascal.diagnosis.source import split
from pytest_pascal.kernels.watcher import AT_LOCK, MAIN_WAITING, MAIN_WORKING, THREADS
from pytest_pascal.record import Loss

ONE_THREAD = r"omp\s+(single|master|masked)"
WORK_SHARING = r"omp\s+(parallel\s+)?(for|do|sections|taskloop)\b"
REGION = r"omp\s+parallel"
CLEAR_INFLATION = 0.08
BANDWIDTH_SLOWDOWN = 1.15
OFTEN = 100


def _construct(case: Case, location: str) -> tuple[int, int]:
    """The lines of the parallel construct around a place; (0, 0) if there is none."""
    source, line = case.sources.at(location)
    starts = [at for at in source.lines(REGION, 1, line) if source.end_of(at) + 1 >= line] if source else []
    return (starts[-1], source.end_of(starts[-1])) if source and starts else (0, 0)


def _inside(case: Case, loss: Loss, pattern: str) -> str | None:
    """The directive that a stretch of work inside a parallel construct belongs to."""
    source, line = case.sources.at(loss.location)
    first, last = _construct(case, loss.location)
    end = split(loss.other)[1]
    lines = source.lines(pattern, first, last) if source and first else []
    if not source or not lines:
        return None
    if first < end <= last:  # it ends at a barrier
        return source.place(max([at for at in lines if at <= end] or lines[:1]))
    return source.place(lines[-1] if line > first else lines[0])


def _serial_lines(case: Case, loss: Loss) -> tuple[str, str]:
    """The line to name, and the loop that it calls."""
    first, last = _construct(case, loss.location)
    in_region = first and (split(loss.location)[1] > first or first < split(loss.other)[1] <= last)
    if in_region and (single := _inside(case, loss, ONE_THREAD)):
        return single, ""
    if found := case.sources.serial_work(loss.location, loss.other, loss.mark):
        return found
    python = case.python_line(THREADS if loss.worker else MAIN_WORKING, THREADS, MAIN_WAITING)
    return python or loss.mark.rpartition("-")[0] or loss.other or loss.location, ""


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


@rule("one-thread-in-a-region")
def one_thread_in_a_region(case: Case) -> Iterator[Fact]:
    """In the trace, a region whose work is all under `single` or `master` looks merely uneven."""
    for fact in case.idle(IMBALANCE):
        single = _inside(case, fact.loss, ONE_THREAD)
        if (
            single
            and not _inside(case, fact.loss, WORK_SHARING)
            and not _inside(case, fact.loss, r"omp\s+task")
        ):
            loss = replace(fact.loss, cause=SERIAL, location=single, other="")
            yield Idle(f"only one thread runs the block at {single}", loss, because=(fact,))


@rule("serial-section")
def serial_section(case: Case) -> Iterator[Fact]:
    if case.estimates.sweep.mpi and case.cell.threads == 1:
        return  # between ranks, the waits for it say more
    for location, share, facts in by_place(case.idle(SERIAL), lambda loss: _serial_lines(case, loss)[0]):
        workers = case.cell.workers
        part = share * workers / max(workers - 1, 1)
        loop = _serial_lines(case, facts[0].loss)[1]
        where = f" at {location}" * bool(location) + f", in the loop at {loop}," * bool(loop)
        yield Finding(
            f"one thread works{where} while the others wait, for {part:.0%} of the time",
            "serial-section",
            share,
            location,
            "Run it in parallel, overlap it with the parallel work, or move it out: "
            f"up to {share:.2f} more efficiency.",
            absorbs=any(fact.because for fact in facts),
            because=facts,
        )


def _profile(case: Case, location: str) -> tuple[list[float], int] | None:
    """Costs along the loop, from its marks or else from a static split over many threads."""
    first, last = _construct(case, location)
    file, estimates = split(location)[0], case.estimates
    for run in estimates.runs(estimates.baseline(case.cell))[:1]:
        for loop in run.loops:
            if (
                loop.kind == "sample"
                and split(loop.location)[0] == file
                and first <= split(loop.location)[1] <= last
            ):
                return [cost * loop.length / len(loop.cost) for cost in loop.cost], loop.length
    splits = [
        run.shares.get(f"{file}:{first}", [])
        for run in estimates.sweep.runs
        if run.cell.input == case.cell.input
    ]
    finest = max(splits, key=len, default=[])
    while finest and finest[-1] < 0.01 * max(finest) and len(finest) > case.cell.workers:
        finest = finest[:-1]  # the loop has fewer iterations than that run had threads
    return (finest, len(finest)) if len(finest) > case.cell.workers else None


def _balance_advice(case: Case, location: str, share: float) -> str:
    source, line = case.sources.at(location)
    directive = source.directive(line) if source else ""
    gain = f"up to {share:.2f} more efficiency"
    if not re.search(r"omp\s+(parallel\s+)?(for|do)\b", directive, re.IGNORECASE):
        return (
            f"Split the work by its cost, or in smaller pieces that workers take as they come free: {gain}."
        )
    clause = re.search(r"schedule\s*\([^)]*\)", directive, re.IGNORECASE)
    now = clause[0] if clause else "the default schedule(static)"
    marked = any(run.loops for run in case.estimates.runs(case.cell)[:1])
    profile = (
        _profile(case, location) if marked or not clause or re.search(r"static\s*\)", clause[0]) else None
    )
    if not profile:
        return f"It uses {now}; smaller chunks, as in schedule(dynamic), would even it out: {gain}."
    best, efficiency = best_schedule(*profile, case.cell.workers)
    return f"It uses {now}. In a replay {best} does best, at {efficiency:.2f} for this loop: {gain}."


def _uneven_line(case: Case, loss: Loss) -> str:
    return (
        _inside(case, loss, WORK_SHARING)
        or loss.location
        or loss.other
        or case.python_line(THREADS, MAIN_WAITING)
    )


@rule("load-imbalance")
def load_imbalance(case: Case) -> Iterator[Fact]:
    """One slow CPU also makes threads finish apart, so only what the replay confirms is the code's."""
    facts = case.idle(IMBALANCE)
    measured = sum(fact.loss.share for fact in facts)
    for bound in [*case.known(Bound), None][:1]:
        serial = sum(fact.loss.share for fact in case.idle(SERIAL) if not fact.because)
        confirmed = (
            bound.lost.get(IMBALANCE, 0) + max(bound.lost.get(SERIAL, 0) - serial, 0) if bound else measured
        )
        scale = min(1.0, confirmed / measured) if measured else 0
        for location, share, own in by_place(facts, functools.partial(_uneven_line, case)):
            yield Finding(
                f"threads get unequal work at {location}, and {case.name(own[0].loss.worker)} finishes last",
                "load-imbalance",
                share * scale,
                location,
                _balance_advice(case, location, share * scale),
                because=(*own, *([bound] if bound else [])),
            )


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
            _inside(case, replace(loss, other=""), WORK_SHARING)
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
        line = case.python_line(THREADS, MAIN_WORKING)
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


def _shared_write(case: Case) -> tuple[str, bool]:
    """A line where threads write side by side or to one place, and whether it is the same place."""
    source, line = case.sources.at(case.account.place)
    if not source:
        return case.account.place, False
    spans = [_construct(case, case.account.place)]
    named = " ".join(source.code[line : source.end_of(line) + 1])
    spans += [(own.first, own.last) for own in source.functions if re.search(rf"\b{own.name}\b", named)]
    text = "\n".join(source.code)
    numbers = {
        *re.findall(r"(\w+)\s*=\s*omp_get_thread_num", text),
        "omp_get_thread_num\\(\\)",
        "tid",
        "id",
        "me",
    }
    index = rf"[\[(](?:\w+(?:->|\.))?(?:{'|'.join(numbers)})[\])](?:\.\w+)?"
    own_slot = rf"{index}\s*(?:[-+*^|]?=(?!=)|\+\+)|->\w+\s*(?:[-+*^|]=|\+\+)"
    for pattern, same in ((own_slot, False), (r"omp\s+atomic|fetch_add", True)):
        for first, last in spans:
            if lines := source.lines(pattern, first, last):
                return source.place(
                    max(lines, key=lambda at: len(source.code[at]) - len(source.code[at].lstrip()))
                ), same
    return case.account.place, False


@rule("work-inflation")
def work_inflation(case: Case) -> Iterator[Fact]:
    """Copies share no cache lines, but they do share memory bandwidth, and the machine's noise."""
    sweep = case.estimates.sweep
    if case.cell.workers in sweep.unjudged:
        return
    for inflated in case.known(Inflated):
        for copies in case.known(Copies) if inflated.share > CLEAR_INFLATION else []:
            footprint = max(run.peak_bytes for run in case.estimates.runs(case.cell))
            streams = (
                copies.steady
                and footprint > sweep.hardware.cache_bytes > 0
                and case.cell.workers not in sweep.crowded
            )
            if copies.sharing_costs > CLEAR_INFLATION and copies.sharing_costs > inflated.share / 2:
                location, same = _shared_write(case)
                cause = "threads contend for one variable" if same else "false sharing is likely"
                advice = (
                    "Give each thread its own variable, or pad per-thread data to 64 bytes, "
                    "and merge at the end"
                )
                if location == case.account.place:
                    cause, advice = (
                        "false sharing, or work that each worker repeats",
                        "Look for data that several write, and for set-up that each does",
                    )
                text = f"the same work costs more in parallel, though not in independent copies: {cause}"
            elif copies.slowdown > BANDWIDTH_SLOWDOWN and streams:
                location, text = (
                    case.account.place,
                    "the same work costs more in parallel, and steadily so in copies too: memory bandwidth",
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
