"""Gives a replay run its bounds, by the method that is sound for it, or else by its busiest thread.

The event replay is exact for fine pieces of work, but must know every wait. Slow motion needs to know
none, but blurs what is shorter than a time slice.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_pascal.bound.burdens import find_burdens
from pytest_pascal.bound.event_replay import ReplayedEvents, replay_events
from pytest_pascal.bound.slow_motion import SlowMotion, Stretch
from pytest_pascal.bound.stalls import TIME_SLICE, held_seconds
from pytest_pascal.bound.watched import Watched, Withheld
from pytest_pascal.model import Loss, Replay, Run, RunKind, TimeBreakdown
from pytest_pascal.model.runs import AnyRun, ReplayRun
from pytest_pascal.shorten.summary import RunSummary, Scope
from pytest_pascal.trace.accounting import IMBALANCE, LOCK, SERIAL, SMALLEST_SHARE
from pytest_pascal.trace.arrays import TINY
from pytest_pascal.trace.events import Kind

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
CONVOY = 0.3  # of all time, in waits for locks that nobody works under
EXPLAINED = 0.5  # of the loss must lie in recorded waits, for their places to be worth naming


def as_a_replay(
    run: Run, summary: RunSummary, region: str | None, watched: Watched | None, sleeps: bool, root: Path
) -> AnyRun:
    """Gives the run with its bounds, if it has any. `sleeps` says that sleeps stand for the program's work.

    Raises Withheld where no method is sound."""
    judged = summary.judged_scope(region)
    if not run.threads_seen or not judged:
        return run.as_a(RunKind.REPLAY)
    allowance = max(OTHER_REPLAYS * run.wall, OTHER_REPLAYS_SECONDS)
    if watched:
        found = _Reading(run, summary, region, judged, watched, allowance).by_the_sound_method(sleeps)
    else:
        found = _by_events(run, replay_events(summary, region, run.cell.workers, allowance), 0.0)
    if not isinstance(found, ReplayRun) or not (replay := found.replay):
        return found
    burdens = {
        key: find_burdens(
            summary.trace, judged if key == judged.key else summary.scope([key]), replay.work, root
        )
        for key in found.bounds
    }
    return replace(found, replay=replace(replay, burdens=burdens.pop(judged.key), by_region=burdens))


def _by_events(run: Run, found: ReplayedEvents | None, turns: float) -> AnyRun:
    if not found:
        return run.as_a(RunKind.REPLAY)
    run = replace(run, breakdown=found.breakdown)
    return run.as_a(
        RunKind.REPLAY,
        bounds=found.bounds,
        shares=found.shares,
        replay=Replay(found.work, turns, at_once=found.at_once),
    )


class _Reading:
    """A run that both methods can read."""

    def __init__(
        self,
        run: Run,
        summary: RunSummary,
        region: str | None,
        judged: Scope,
        watched: Watched,
        allowance: float,
    ) -> None:
        self._run, self._summary, self._region, self._judged = run, summary, region, judged
        self._watched, self._allowance, self._workers = watched, allowance, run.cell.workers
        self._motion = SlowMotion(watched.turns, self._workers, bool(watched.roster.spins))
        self._stretch = self._motion.stretch(judged.weighted, judged.cuts)

    def by_the_sound_method(self, sleeps: bool) -> AnyRun:
        try:
            return self._resolved(sleeps)
        except Withheld as why:
            if sleeps or self._watched.roster.spins or not self._stretch.work:
                raise
            return self._by_the_busiest(str(why))

    def _by_the_busiest(self, why: str) -> AnyRun:
        """Bounds the run by the one thread that no number of others can relieve.

        Where the workers are Python processes, the threads of each share its GIL, and count as one."""
        is_pool = len({thread.process for thread in self._summary.trace.threads}) > self._workers
        by_process = is_pool and Kind.GIL_WAIT in self._summary.trace.kinds
        work = self._motion.work_of_each(self._judged.weighted, by_process)
        value = min(float(work.sum() / self._workers / max(work.max() - TIME_SLICE, TINY)), 1.0)
        seconds, lost = float(work.max()), Loss(SERIAL, 1 - value, count=1, grain=float(work.max()))
        names = [f"thread {number}" for number in range(self._workers)]
        breakdown = TimeBreakdown(
            seconds, names, [value * seconds] * len(names), [lost], alone=[0.0] * len(names)
        )
        replay = Replay(float(work.sum()), self._stretch.turns, True, self._watched.spins_at, why)
        run = replace(self._run, breakdown=breakdown)
        return run.as_a(RunKind.REPLAY, bounds={self._judged.key: (value, value)}, replay=replay)

    def _resolved(self, sleeps: bool) -> AnyRun:
        stretch = self._stretch
        if sleeps or stretch.all_pauses > ASLEEP * (stretch.all_pauses + stretch.work):
            return self._of_a_sleeper()
        found = self._events() if self._knows_every_wait() else None
        if found and not _has_unseen_waits(found, stretch):
            return _by_events(self._run, found, stretch.turns)
        return self._in_slow_motion()

    def _events(self) -> ReplayedEvents | None:
        return replay_events(self._summary, self._region, self._workers, self._allowance)

    def _knows_every_wait(self) -> bool:
        roster, stray = self._watched.roster, self._motion.stray_work(self._judged.weighted)
        return not (roster.unmodelled or roster.spins or stray > STRAY_WORK * self._stretch.work)

    def _of_a_sleeper(self) -> AnyRun:
        """Uses the run's own time, which is its true one, since sleeps overlap on one CPU as on many."""
        if self._watched.roster.spins:
            where = self._watched.spins_at
            raise Withheld(f"its threads spin at {where}, while for most of the time none computes")
        turns, span = self._stretch.turns, self._stretch.span + self._stretch.all_pauses
        if not (found := self._events()):
            is_lost = turns > self._workers and self._summary.trace.cut is not None
            return self._run.as_a(RunKind.REPLAY) if is_lost else self._in_slow_motion()
        if self._knows_every_wait() or found.span >= (1 - AGREEMENT) * span:  # A missed wait shortens it.
            return _by_events(self._run, found, turns)
        value = min(found.work / self._workers / span, 1.0)
        stretch = Stretch(found.work, span, span, min(found.work, span), 0.0, 0.0, turns, 0.0)
        return self._with({self._judged.key: (value, value)}, stretch, "all_pauses")

    def _in_slow_motion(self) -> AnyRun:
        _check_grain(self._stretch, self._workers)
        bounds = {self._judged.key: _bound(self._stretch, self._workers)}
        for other in self._summary.other_scopes(self._region, self._allowance):
            if (own := self._motion.stretch(other.weighted, other.cuts)).work:
                bounds[other.key] = _bound(own, self._workers)
        found = self._with(bounds, self._stretch, "paused")
        self._check_lock_waits(found, bounds[self._judged.key][0])
        return found

    def _check_lock_waits(self, run: AnyRun, bound: float) -> None:
        """Refuses a bound that a convoy made. On one CPU, each thread that queues for a lock costs a turn."""
        trace, losses = self._summary.trace, run.breakdown.losses if run.breakdown else ()
        waited = sum(loss.share for loss in losses if loss.cause == LOCK)
        if waited < CONVOY or Kind.LOCK_HOLD not in trace.kinds:
            return
        logged = np.array([trace.begin, trace.cut or trace.end])
        work = self._motion.stretch(lambda times: np.clip(times, *logged), logged).work
        if waited - held_seconds(trace) / max(work, TINY) * self._workers * bound > CONVOY:
            raise Withheld(
                "its threads queue for a lock far longer than it is held, as they take turns on one CPU. "
                "Use an input with more work between the uses of the lock"
            )

    def _with(self, bounds: dict[str, tuple[float, float]], stretch: Stretch, pauses: str) -> AnyRun:
        judged, workers = self._judged, self._workers
        clock = self._motion.clock(judged.weighted, judged.cuts, pauses)
        recorded = self._summary.breakdown(self._region, workers, clock)
        breakdown, at_once = (
            _breakdown(recorded, stretch, bounds[judged.key][0], workers),
            self._motion.at_once(judged.weighted),
        )
        losses = [
            replace(loss, at_once=at_once) if loss.cause == IMBALANCE else loss for loss in breakdown.losses
        ]
        run = replace(self._run, breakdown=replace(breakdown, losses=losses))
        replay = Replay(stretch.work + stretch.paused, stretch.turns, True, self._watched.spins_at)
        replay = replace(replay, at_once=at_once)
        return run.as_a(RunKind.REPLAY, bounds=bounds, replay=replay)


def _has_unseen_waits(found: ReplayedEvents, stretch: Stretch) -> bool:
    """Checks the event replay against slow motion.

    A wait that no hook saw is work to the event replay, which then has more than the CPU did."""
    return found.work > (1 + AGREEMENT) * stretch.work + stretch.all_pauses


def _efficiency(stretch: Stretch, workers: int, span: float) -> float:
    each = max(stretch.work + stretch.paused, TINY) / workers
    return each / max(span + stretch.paused, each)


def _bound(stretch: Stretch, workers: int) -> tuple[float, float]:
    """Gives the bound and its ceiling.

    A thread that wakes starts up to a turn late, and one that shares work out ends up to a turn late."""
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
    """Says where the time was lost.

    The recorded waits name the places. Where they explain little, only the kind of loss is known."""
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
