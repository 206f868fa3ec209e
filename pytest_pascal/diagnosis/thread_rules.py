"""Rules about how threads share work out."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_pascal.analysis.fitness import is_contended
from pytest_pascal.analysis.ledger import own_part, waits_for_others
from pytest_pascal.diagnosis.constructs import (
    directive_for,
    directive_over,
    region_around,
    statement,
)
from pytest_pascal.diagnosis.directives import ONE_THREAD, TASK, WORK_SHARING
from pytest_pascal.diagnosis.facts import Bound, Case, Fact, Finding, Grown, Idle, Stage, by_place, rule
from pytest_pascal.diagnosis.growth import Cause
from pytest_pascal.diagnosis.schedules import schedule_advice
from pytest_pascal.diagnosis.source import split
from pytest_pascal.model import Hotspot, Loss
from pytest_pascal.model.profile import MAIN_WAITING, MAIN_WORKING, THREADS
from pytest_pascal.trace.accounting import IMBALANCE, SERIAL


def _hotspot(case: Case, loss: Loss) -> Hotspot | None:
    inside = loss.cause != SERIAL
    return case.hotspot(loss.location, loss.other, inside) or case.hotspot(loss.location, None, inside)


def _single(case: Case, loss: Loss) -> str | None:
    """Gives the `single` or `master` block whose own work, outside any task, the others waited for."""
    if hotspot := _hotspot(case, loss):
        return None if hotspot.handed_out else directive_over(case, hotspot, ONE_THREAD)
    shared_out = directive_for(case, loss, WORK_SHARING) or directive_for(case, loss, TASK)
    first, last = region_around(case, loss.location)
    in_region = split(loss.location)[1] > first or first < split(loss.other)[1] <= last
    alone = not shared_out if loss.cause == IMBALANCE else in_region
    return directive_for(case, loss, ONE_THREAD) if alone else None


def _serial_lines(case: Case, loss: Loss) -> tuple[str, str]:
    """Gives the line to name, and the one that it spends its time in. Empty where neither was seen."""
    if single := _single(case, loss):
        return single, ""
    if hotspot := case.hotspot(loss.location, loss.other, inside=False):
        return statement(case, hotspot)
    # A replay in slow motion knows no calls.
    if not (loss.location or loss.other) and (hotspot := case.hotspot(None, None, False)) and hotspot.alone:
        return statement(case, hotspot)
    return case.python_line(THREADS if loss.worker else MAIN_WORKING, THREADS, MAIN_WAITING), ""


def _innermost(case: Case, fact: Idle) -> str:
    """Gives the line that a block's time was seen in."""
    hotspot = _hotspot(case, fact.because[0].loss) if isinstance(fact.because[0], Idle) else None
    return hotspot.stack[-1] if hotspot and hotspot.stack[-1] != fact.loss.location else ""


@rule("one-thread-in-a-region", Stage.REREADING)
def one_thread_in_a_region(case: Case) -> Iterator[Fact]:
    """Rereads imbalance as serial work.

    In the trace, a region whose work is all under `single` or `master` looks merely uneven."""
    for fact in case.idle(IMBALANCE):
        if single := _single(case, fact.loss):
            loss = replace(fact.loss, cause=SERIAL, location=single, other=single)
            yield Idle(f"only one thread runs the block at {single}", loss, because=(fact,))


@rule("serial-after-own-share", Stage.REREADING)
def serial_after_own_share(case: Case) -> Iterator[Fact]:
    """Rereads imbalance as serial work.

    A main thread may go from its share of a pool's work to serial code with no call in between."""
    for fact in case.idle(IMBALANCE):
        hotspot = _hotspot(case, fact.loss)
        if hotspot and hotspot.alone and not hotspot.inside and fact.loss.worker == 0:
            line = statement(case, hotspot)[0]
            loss = replace(fact.loss, cause=SERIAL, location=line, other=line)
            yield Idle(f"no other thread works while one runs {line}", loss, because=(fact,))


def are_in_turns(case: Case) -> bool:
    own, base = (case.estimates.traced_runs(cell) for cell in (case.cell, case.estimates.baseline(case.cell)))
    return bool(own and base) and all(run.starts_threads_in_turns(base[0]) for run in own)


@rule("threads-in-turns")
def threads_in_turns(case: Case) -> Iterator[Fact]:
    """Finds threads that never overlap.

    In the trace, a thread that is joined before the next is started looks like one with all the work."""
    if are_in_turns(case) and (facts := case.idle(IMBALANCE)):
        hotspot = _hotspot(case, facts[0].loss)
        line = next(iter(hotspot.beside if hotspot else ()), facts[0].loss.location)
        yield Finding(
            f"each thread is waited for at {line} before the next one is started",
            "serial-section",
            sum(fact.loss.share for fact in facts),
            line,
            "Start all threads before joining any, and keep every future until all have been made",
            because=tuple(facts),
        )


@rule("serial-section")
def serial_section(case: Case) -> Iterator[Fact]:
    if case.estimates.sweep.mpi and case.cell.threads == 1:
        return  # between ranks, the waits for it say more

    def place(loss: Loss) -> str:
        derived = any(fact.because and fact.loss is loss for fact in case.idle(SERIAL))
        seen = loss.location if derived else _serial_lines(case, loss)[0]
        return seen or loss.mark or loss.other or loss.location

    # Serial work may grow with the threads, as a merge of their results does.
    grown = [fact for fact in case.known(Grown) if fact.growth.cause is Cause.SERIAL]
    for location, share, facts in by_place(case.idle(SERIAL), place):
        more, grown = grown, []
        workers, top = case.cell.workers, facts[0].loss
        part = share * workers / max(workers - 1, 1)
        seen, inner = (location, _innermost(case, facts[0])) if facts[0].because else _serial_lines(case, top)
        between = f"somewhere between {top.location or 'the start'} and {top.other or 'the end'}"
        if top.location and top.location == top.other:
            between = f"somewhere between two calls {'at' if split(top.location)[1] else 'in'} {top.location}"
        where = (f" at {seen}" if seen else f" {between}") + (f", mostly in {inner}," if inner else "")
        yield Finding(
            f"one thread works{where} while the others wait, for {part:.0%} of the time",
            "serial-section",
            share + min(sum(fact.growth.share for fact in more), part / workers),  # no more than it lasts
            location,
            "Run it in parallel, overlap it with the parallel work, or move it out",
            related=(inner,) * bool(inner),
            absorbs=any(fact.because for fact in facts),
            because=(*facts, *more),
        )


def uneven_line(case: Case, loss: Loss) -> str:
    return (
        directive_over(case, _hotspot(case, loss), WORK_SHARING)
        or directive_for(case, loss, WORK_SHARING)
        or next((place for place in (loss.location, loss.other) if split(place)[1]), "")
        or case.python_line(THREADS, MAIN_WAITING)
        or (statement(case, hotspot)[0] if (hotspot := _hotspot(case, loss)) else "")
        or loss.location
        or loss.other
    )


def _working_line(case: Case, loss: Loss, named: str) -> str:
    """Gives the line where the last thread works.

    Where threads are started says little of what they were given, unlike a loop's directive."""
    hotspot = _hotspot(case, loss)
    if not hotspot or directive_over(case, hotspot, WORK_SHARING):
        return ""
    return "" if (line := statement(case, hotspot)[0]) == named else line


def _beyond_neighbours(case: Case, share: float) -> float:
    excused = waits_for_others(case.estimates, case.cell) if is_contended(case.estimates, case.cell) else 0.0
    return share * own_part(share, excused)


@rule("load-imbalance")
def load_imbalance(case: Case) -> Iterator[Fact]:
    """Finds uneven work.

    One slow CPU also makes threads finish apart, so only what the replay confirms is the code's."""
    if are_in_turns(case):
        return
    facts = case.idle(IMBALANCE)
    measured = sum(fact.loss.share for fact in facts)
    for bound in [*case.known(Bound), None][:1]:
        serial = sum(fact.loss.share for fact in case.idle(SERIAL) if not fact.because)
        confirmed = (
            bound.lost.get(IMBALANCE, 0) + max(bound.lost.get(SERIAL, 0) - serial, 0)
            if bound
            else _beyond_neighbours(case, measured)
        )
        scale = min(1.0, confirmed / measured) if measured else 0
        for location, share, own in by_place(facts, functools.partial(uneven_line, case)):
            # A Python pool's threads are numbered among the interpreter's own, which would mislead.
            last = (
                f", and {case.name(own[0].loss.worker)} finishes last"
                if not case.estimates.sweep.python
                else ""
            )
            working = _working_line(case, own[0].loss, location)
            yield Finding(
                "threads get unequal work"
                + (f" at {location}" if location else "")
                + last
                + (f", still working at {working}" if working else ""),
                "load-imbalance",
                share * scale,
                location,
                schedule_advice(case, location, share * scale),
                related=(working,) * bool(working),
                because=(*own, *([bound] if bound else [])),
            )
