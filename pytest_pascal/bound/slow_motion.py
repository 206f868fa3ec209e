"""How long a run on one CPU would have taken with a CPU for every thread, whatever made them wait.

While n threads have work, a second of the one CPU is 1/n second of that larger machine. Counting the
threads that are ready would make n depend on the order of their turns: those that go first also finish
first. So the turns are played again on a CPU that is shared perfectly, as in the virtual time of fair
queueing, and n is counted there.
"""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass

import numpy as np

from pytest_pascal.bound.roster import Origin, Turns
from pytest_pascal.trace.arrays import TINY, Floats, Ints, group_sum, groups
from pytest_pascal.trace.concurrency import most_at_once
from pytest_pascal.trace.spans import Clock

SHORTEST_PAUSE = 2e-3  # with no thread ready; a shorter one may be the kernel's work, such as ending a thread
BLUR = 2  # times the interval between looks, by which the edges of a pause may be off
UNNOTICED = 0.25  # of a turn and its wait: a shorter sleep before them may be that blur alone
ALONE = 1.5  # threads with work, on average, below which a stretch is serial


@dataclass(frozen=True)
class Stretch:
    """What a part of the run comes to on the larger machine, in seconds."""

    work: float
    span: float  # while any thread has work
    least_span: float  # if every thread that was ready would have found work
    serial: float  # of the span
    paused: float  # all threads slept, or waited for something outside the program
    all_pauses: float  # with the short ones, and those in which threads only polled
    turns: float
    wakings: float
    blurred_work: float = 0.0  # the work, each second times the interval between the looks that saw it


def _place(turns: Turns) -> tuple[Turns, Floats, Floats]:
    """Gives the turns in order, and when each began and ended.

    Between two looks they follow each other: those that were waiting already, then the rest as they woke."""
    newly_ready = np.where(turns.queued < turns.seen - turns.since, turns.queued, -turns.queued)
    order = np.lexsort((newly_ready, turns.seen))
    turns = Turns(*(column[order] for column in vars(turns).values()))
    ran, seen, since = turns.ran, turns.seen, turns.since
    done = np.cumsum(ran)
    first, last = np.searchsorted(seen, seen, "left"), np.searchsorted(seen, seen, "right") - 1
    spare = np.maximum(seen - since - (done[last] - done[first] + ran[first]), 0)
    latest = seen - spare / 2 - (done[last] - done)
    stop = np.minimum.accumulate((latest - done)[::-1])[::-1] + done  # no two may overlap
    return turns, stop - ran, stop


def _share(arrival: Floats, ran: Floats, thread: Ints) -> tuple[Floats, Floats]:
    """Serves what threads did between sleeps, in order of arrival, on a perfectly shared CPU.

    Gives the CPU times at which the number of threads with work changes, and that number from each on.
    """
    finish: dict[int, float] = {}  # in virtual time, of each thread that has work
    queue: list[tuple[float, int]] = []
    times, counts, now, virtual = [0.0], [0], 0.0, 0.0
    for time, seconds, who in (
        *zip(arrival.tolist(), ran.tolist(), thread.tolist(), strict=True),
        (math.inf, 0, -1),
    ):
        while queue and (end := now + (queue[0][0] - virtual) * len(finish)) <= time:
            due, other = heapq.heappop(queue)
            if finish[other] > due:  # it has been given more since
                heapq.heappush(queue, (finish[other], other))
                continue
            now, virtual = end, due
            del finish[other]
            times.append(now)
            counts.append(len(finish))
        if who < 0:
            break
        virtual += (time - now) / len(finish) if finish else 0.0
        now = time
        if who in finish:
            finish[who] += seconds
        else:
            finish[who] = virtual + seconds
            heapq.heappush(queue, (finish[who], who))
            times.append(now)
            counts.append(len(finish))
    return np.maximum.accumulate(times), np.array(counts, float)


class SlowMotion:
    """Sums are kept by the time of the run at which they were reached, so any part of it can be asked for."""

    def __init__(self, turns: Turns, workers: int, spins: bool = False) -> None:
        """`spins`: spinning threads were made to rest, so a pause is not the program's own."""
        turns, start, stop = _place(turns)
        ran, thread = turns.ran, turns.thread
        self._time = np.column_stack((start, stop)).ravel()
        done = np.cumsum(ran)
        cpu = np.column_stack((done - ran, done)).ravel()  # the program's own, so neighbours drop out
        ready, first = _readiness(turns, start, stop)
        arrival = np.minimum(np.interp(ready, self._time, cpu), done - ran)
        wakings = np.unique(first)
        wakings = wakings[np.argsort(arrival[wakings], kind="stable")]
        changes, counts = _share(arrival[wakings], group_sum(first, ran)[wakings], thread[wakings])

        edges = np.unique(np.concatenate((changes, arrival, done)))
        middle, length = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
        working = np.clip(counts[np.searchsorted(changes, middle) - 1], 1, workers)
        waiting = np.searchsorted(np.sort(arrival), middle) - np.searchsorted(done, middle)

        def by_time(amounts: Floats) -> Floats:
            return np.interp(cpu, edges, np.concatenate(([0.0], np.cumsum(amounts))))

        next_ready = np.minimum.accumulate(ready[::-1])[::-1]
        pause = np.maximum(next_ready - np.concatenate((start[:1], stop[:-1])), 0)
        wasted = np.maximum.accumulate(turns.wasted)
        ahead = wasted[np.minimum(np.searchsorted(turns.seen, turns.seen, "right"), len(wasted) - 1)]
        asleep = np.maximum(pause - BLUR * (ahead - np.concatenate(([0.0], wasted[:-1]))), 0)
        blur = turns.seen - turns.since
        is_long = asleep > SHORTEST_PAUSE + BLUR * np.maximum(blur, np.roll(blur, 1))
        self._sums = {
            "work": cpu,
            "span": by_time(length / working),
            "least_span": by_time(length / np.clip(waiting, working, workers)),
            "serial": by_time(length / working * (working < ALONE)),
            "paused": np.repeat(np.cumsum(asleep * is_long * (not spins)), 2),
            "all_pauses": np.repeat(np.cumsum(pause), 2),
            "turns": np.repeat(np.cumsum(turns.starts, dtype=float), 2),
            "blurred_work": np.repeat(np.cumsum(ran * blur), 2),
            "wakings": np.repeat(np.cumsum(first == np.arange(len(first)), dtype=float), 2),
        }
        self._turns = turns
        self._edges, self._working = np.interp(edges, cpu, self._time), working

    def _gathered(self, name: str, weighted: Clock, cuts: Floats) -> tuple[Floats, Floats]:
        times = np.unique(np.concatenate((self._time, cuts)))
        weight = np.diff(weighted(times)) / np.maximum(np.diff(times), TINY)
        amounts = np.diff(np.interp(times, self._time, self._sums[name])) * weight
        return times, np.concatenate(([0.0], np.cumsum(amounts)))

    def stretch(self, weighted: Clock, cuts: Floats) -> Stretch:
        """`weighted` gives the seconds that count by each time of the run. Its rate changes at `cuts`."""
        return Stretch(**{name: float(self._gathered(name, weighted, cuts)[1][-1]) for name in self._sums})

    def clock(self, weighted: Clock, cuts: Floats, pauses: str = "paused") -> Clock:
        """Maps times of the run to those on the larger machine."""
        (times, span), (_, paused) = (self._gathered(name, weighted, cuts) for name in ("span", pauses))
        return lambda asked: np.interp(asked, times, span + paused)

    def at_once(self, weighted: Clock) -> int:
        return most_at_once(self._working, np.diff(weighted(self._edges)))

    def work_of_each(self, weighted: Clock, by_process: bool) -> Floats:
        """Gives the seconds that count, for each thread or else each process."""
        who = self._turns.process if by_process else self._turns.thread
        return group_sum(groups(who), np.diff(weighted(self._time))[::2])

    def stray_work(self, weighted: Clock) -> float:
        """Gives the seconds that count on other threads than OpenMP's and the one that leads them."""
        seconds = np.diff(weighted(self._time))[::2] * (self._turns.origin != Origin.OPENMP_THREAD)
        return float(seconds.sum() - np.bincount(self._turns.thread, seconds).max())


def _readiness(turns: Turns, start: Floats, stop: Floats) -> tuple[Floats, Ints]:
    """Says when each turn's thread became ready for it, and the first turn since that thread last slept."""
    order = np.argsort(turns.thread, kind="stable")
    ran, queued, blur = turns.ran[order], turns.queued[order], (turns.seen - turns.since)[order]
    same_thread = np.diff(turns.thread[order], prepend=-1) == 0
    previous = np.where(same_thread, np.roll(stop[order], 1), -math.inf)
    ready = np.maximum(start[order] - queued, previous)
    unnoticed = np.minimum(BLUR * np.maximum(blur, np.roll(blur, 1)), UNNOTICED * (ran + queued))
    goes_on = same_thread & ((turns.starts[order] == 0) | (ready - previous <= unnoticed))
    first = order[np.maximum.accumulate(np.arange(len(order)) * ~goes_on)]
    back = np.argsort(order)
    return ready[back], first[back]
