"""Gives a replay run its bounds, by the method that is sound for it, or says why neither is.

The event replay is exact for fine pieces of work, but must know every wait. Slow motion needs to know
none, but blurs what is shorter than a time slice.
"""

from __future__ import annotations

import signal
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.errors import RunCrash, RunError
from pytest_pascal.kernels.process import Exit
from pytest_pascal.kernels.program import Program
from pytest_pascal.measure.summary import Bounds, RunSummary
from pytest_pascal.measure.watching import spins_too_finely
from pytest_pascal.model import Loss, Replay, Run, TimeBreakdown
from pytest_pascal.trace.accounting import IMBALANCE, SERIAL, SMALLEST_SHARE
from pytest_pascal.trace.arrays import TINY
from pytest_pascal.trace.assembly import relative_to
from pytest_pascal.trace.events import NANOSECOND
from pytest_pascal.trace.slow_motion import SlowMotion, Stretch
from pytest_pascal.trace.symbols import Symbols
from pytest_pascal.trace.turns import Roster, Turns, read_roster, read_spin, read_turns

OTHER_REPLAYS = 0.1  # of a replay run's time may go on the regions that are not judged
OTHER_REPLAYS_SECONDS = 0.05  # or this much, which covers them all in a small trace
STRAY_WORK = 0.02  # on threads that are not OpenMP's: a library's idle pool, or a logger
AGREEMENT = 0.15  # between the two methods' spans, or their work
ASLEEP = 0.7  # of the time with no thread awake: the program's sleeps stand for its work
SHORT_TURN = 200e-6  # TURN_NS in native/runtime/roster.h
TURN_SECONDS = 35e-6  # that a switch of threads adds to the work in a virtual machine, where it costs most
CLEAR_LOOK = 1e-3  # between looks; beyond it, neighbours are holding up the watcher, and the turns with it
MOST_LATE = 2.5  # times the usual delay
MOST_BLUR = 0.35  # of efficiency that may rest on that allowance, or be nothing but the cost of taking turns
LEAST_SEEN, UNSEEN_SECONDS = 0.5, 0.1  # of the CPU time; ending a large process takes some that is not seen
EXPLAINED = 0.5  # of the loss must lie in recorded waits, for their places to be worth naming

FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
RELAYED = 128  # a shell or a launcher adds this to the signal that ended its child
LACK_OF_MEANS = (
    *("Resource temporarily unavailable", "Cannot allocate memory", "Too many open files"),
    *("bad_alloc", "MemoryError", "can't start new thread", "No space left on device"),
)
LONGEST_QUOTE = 200  # characters of the program's last words


class Withheld(Exception):
    """No bound can be given. The message says why."""


@dataclass(frozen=True)
class Watched:
    roster: Roster
    turns: Turns
    cpu: float  # seconds of the whole run, as the kernel counts them
    spins_at: str


def failure_of(message: str, result: Exit, program: Program) -> RunError:
    """A crash fails the test. A program that declines the count, or lacks the means for it, gets no bound."""
    said, (headline, _, rest) = result.text(1).strip(), message.partition("\n")
    raised = program.python and "Traceback (most recent call last)" in said
    number = result.status % RELAYED if program.mpi or result.status > RELAYED else -result.status
    named = program.mpi is None or result.status > RELAYED or f"signal {number}" in said + result.text(0)
    crashed = (raised or (number in FAULTS and named)) and not any(words in said for words in LACK_OF_MEANS)
    if said and not program.mpi:
        headline += f": {said.splitlines()[-1][:LONGEST_QUOTE]}"
    return (RunCrash if crashed else RunError)(f"{headline}\n{rest}")


def read_watched(folder: str, result: Exit, symbols: Symbols, cwd: Path, root: Path) -> Watched:
    """Raises Withheld unless the turns tell the run's story."""
    calls = read_spin(folder)
    places = symbols.resolve(set(calls))
    frames = [frame for call in calls for frame in places[call]]
    lines = [
        f"{relative_to(cwd / file, root)}:{line}" for file, line in frames if line and (cwd / file).exists()
    ]
    spins_at = next(filter(None, [*lines, *(file for file, _ in frames)]), "a place without line information")
    roster = read_roster(folder)
    turns = read_turns(folder, result.start)
    watched = Watched(roster, turns, result.cpu, spins_at if roster.spins else "")
    _check(watched)
    return watched


def _check(watched: Watched) -> None:
    roster = watched.roster
    if roster.spins and spins_too_finely(roster):
        raise Withheld(
            f"its threads spin at {watched.spins_at}, between pieces of work too short to tell from the "
            "spinning. Wait with a barrier, a lock or a condition variable there, or use a larger input"
        )
    if not roster.threads or not len(watched.turns.ran):
        raise Withheld("the kernel does not say when its threads run (/proc/PID/task/TID/schedstat)")
    seen = (roster.worked + roster.wasted) * NANOSECOND
    if seen + UNSEEN_SECONDS < LEAST_SEEN * watched.cpu:
        raise Withheld(
            f"{1 - seen / watched.cpu:.0%} of its CPU time was in threads or processes that the hooks "
            "do not reach, such as those of a static binary"
        )


def with_bounds(
    run: Run, summary: RunSummary, region: str | None, watched: Watched | None, sleeps: bool
) -> Run:
    workers, allowance = run.cell.workers, max(OTHER_REPLAYS * run.wall, OTHER_REPLAYS_SECONDS)
    if not watched:
        return _replayed(run, summary.bounds(region, workers, allowance), 0.0)
    motion = SlowMotion(watched.turns, workers, bool(watched.roster.spins))
    if not (judged := summary.judged_scope(region)):
        return run
    stretch = motion.stretch(judged.weighted, judged.cuts)
    asleep = sleeps or stretch.all_pauses > ASLEEP * (stretch.all_pauses + stretch.work)
    if asleep and watched.roster.spins:
        raise Withheld(f"its threads spin at {watched.spins_at}, while for most of the time none computes")
    stray = motion.stray_work(judged.weighted) > STRAY_WORK * stretch.work
    modelled = not (watched.roster.unmodelled or watched.roster.spins or stray)
    found = summary.bounds(region, workers, allowance) if modelled or asleep else None
    if found and asleep:  # sleeps overlap on one CPU as they do on many, so the run took its true time
        span = stretch.span + stretch.all_pauses
        if modelled or found.span >= (1 - AGREEMENT) * span:  # a wait that it misses makes it shorter
            return _replayed(run, found, stretch.turns)
        stretch = Stretch(found.work, span, span, min(found.work, span), 0.0, 0.0, stretch.turns, 0.0)
        value = min(found.work / workers / span, 1.0)
        clock = motion.clock(judged.weighted, judged.cuts, "all_pauses")
        bounds = {judged.key: (value, value)}
    elif found and not _has_unseen_waits(found, stretch):
        return _replayed(run, found, stretch.turns)
    elif asleep and stretch.turns > workers and summary.trace.cut is not None:
        return run
    else:
        clock, bounds = motion.clock(judged.weighted, judged.cuts), {judged.key: _bound(stretch, workers)}
        _check_grain(stretch, workers)
        for other in summary.other_scopes(region, allowance):
            if (own := motion.stretch(other.weighted, other.cuts)).work:
                bounds[other.key] = _bound(own, workers)
    recorded = summary.breakdown(region, workers, clock)
    return replace(
        run,
        bounds=bounds,
        breakdown=_breakdown(
            recorded.breakdown if recorded else None, stretch, bounds[judged.key][0], workers
        ),
        replay=Replay(stretch.work + stretch.paused, stretch.turns, True, watched.spins_at),
    )


def _replayed(run: Run, found: Bounds | None, turns: float) -> Run:
    if not found:
        return run
    breakdown, replay = found.breakdown.breakdown if found.breakdown else None, Replay(found.work, turns)
    return replace(run, bounds=found.bounds, shares=found.shares, breakdown=breakdown, replay=replay)


def _has_unseen_waits(found: Bounds, stretch: Stretch) -> bool:
    """A wait that no hook saw is work to the event replay, which then has more than the CPU did."""
    return found.work > (1 + AGREEMENT) * stretch.work + stretch.all_pauses


def _efficiency(stretch: Stretch, workers: int, span: float) -> float:
    each = max(stretch.work + stretch.paused, TINY) / workers
    return each / max(span + stretch.paused, each)


def _bound(stretch: Stretch, workers: int) -> tuple[float, float]:
    """A thread that wakes starts up to a turn late, and one that shares work out ends up to a turn late."""
    delays, blur = stretch.wakings / workers + 1, stretch.blurred_work / max(stretch.work, TINY)
    late, latest = delays * SHORT_TURN, delays * MOST_LATE * max(SHORT_TURN, blur - CLEAR_LOOK)
    return (
        _efficiency(stretch, workers, stretch.least_span - late),
        _efficiency(stretch, workers, stretch.least_span - latest),
    )


def _check_grain(stretch: Stretch, workers: int) -> None:
    if not stretch.work:
        raise Withheld("the judged region is too short to be seen in slow motion. Use a larger input")
    value, ceiling = _bound(stretch, workers)
    blurred = max(value - _efficiency(stretch, workers, stretch.least_span), ceiling - value) > MOST_BLUR
    if blurred or value * stretch.wakings * TURN_SECONDS > MOST_BLUR * stretch.work:
        raise Withheld(
            f"its threads work for {stretch.work / max(stretch.wakings, 1) * 1e3:.2g} ms between waits, "
            "which is too little to follow as they take turns on one CPU. Use a larger input"
        )


def _breakdown(recorded: TimeBreakdown | None, stretch: Stretch, bound: float, workers: int) -> TimeBreakdown:
    """The recorded waits name the places. Where they explain little, only the kind of loss is known."""
    seconds, lost = stretch.span + stretch.paused, 1 - bound
    explained = sum(loss.share for loss in recorded.losses) if recorded else 0.0
    if recorded and explained >= EXPLAINED * lost:
        losses = [replace(loss, share=loss.share * lost / max(explained, TINY)) for loss in recorded.losses]
        scale = bound * workers * recorded.seconds / max(sum(recorded.busy), TINY)
        return replace(recorded, losses=losses, busy=[each * scale for each in recorded.busy])
    serial = min((stretch.serial + stretch.paused) / seconds * (1 - 1 / workers), lost)
    shares = sorted(((serial, SERIAL), (lost - serial, IMBALANCE)), reverse=True)
    losses = [
        Loss(cause, share, count=1, grain=seconds) for share, cause in shares if share >= SMALLEST_SHARE
    ]
    names = [f"thread {number}" for number in range(workers)]
    return TimeBreakdown(seconds, names, [bound * seconds] * workers, losses, alone=[0.0] * workers)
