"""How long a run on one CPU would have taken with a CPU for every thread, whatever made them wait.

While n threads have work, a second of the one CPU is 1/n second of that larger machine. Counting the
threads that are ready would make n depend on the order of their turns: those that go first also finish
first. So the turns are played again on a CPU that is shared perfectly, as in the virtual time of fair
queueing, and n is counted there.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.arrays import TINY, Floats, Ints
from pytest_pascal.trace.turns import Turns

SHORTEST_PAUSE = 200e-6  # with no thread ready; a shorter one is the kernel waking the next
BLUR = 2  # times the interval between looks, by which the edges of a pause may be off
ALONE = 1.5  # threads with work, on average, below which a stretch is serial

Clock = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Stretch:
    """What a part of the run comes to on the larger machine, in seconds."""

    work: float
    span: float  # while any thread has work
    least_span: float  # if every thread that was ready would have found work
    serial: float  # of the span
    paused: float  # all threads slept, or waited for something outside the program
    all_pauses: float  # with the short ones
    turns: float


def _place(turns: Turns) -> tuple[Ints, Floats, Floats]:
    """The order of the turns, and when each began and ended.

    Between two looks they follow each other: those that were waiting already, then the rest as they woke.
    """
    newly_ready = np.where(turns.queued < turns.seen - turns.since, turns.queued, -turns.queued)
    order = np.lexsort((newly_ready, turns.seen))
    ran, seen, since = turns.ran[order], turns.seen[order], turns.since[order]
    done = np.cumsum(ran)
    first, last = np.searchsorted(seen, seen, "left"), np.searchsorted(seen, seen, "right") - 1
    spare = np.maximum(seen - since - (done[last] - done[first] + ran[first]), 0)
    latest = seen - spare / 2 - (done[last] - done)
    stop = np.minimum.accumulate((latest - done)[::-1])[::-1] + done  # no two may overlap
    return order, stop - ran, stop


def _share(arrival: Floats, ran: Floats, thread: Ints) -> tuple[Floats, Floats]:
    """Serves turns, in order of arrival, on a perfectly shared CPU. Gives the CPU times at which the
    number of threads with work changes, and that number from each on."""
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

    def __init__(self, turns: Turns, workers: int) -> None:
        order, start, stop = _place(turns)
        ran, thread = turns.ran[order], turns.thread[order]
        self._time = np.column_stack((start, stop)).ravel()
        done = np.cumsum(ran)
        cpu = np.column_stack((done - ran, done)).ravel()  # the program's own, so neighbours drop out
        ready = np.maximum(start - turns.queued[order], _previous(stop, thread))
        arrival = np.minimum(np.interp(ready, self._time, cpu), done - ran)
        first_come = np.argsort(arrival, kind="stable")
        changes, counts = _share(arrival[first_come], ran[first_come], thread[first_come])

        edges = np.unique(np.concatenate((changes, arrival, done)))
        middle, length = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
        working = np.clip(counts[np.searchsorted(changes, middle) - 1], 1, workers)
        waiting = np.searchsorted(arrival[first_come], middle) - np.searchsorted(done, middle)

        def by_time(amounts: Floats) -> Floats:
            return np.interp(cpu, edges, np.concatenate(([0.0], np.cumsum(amounts))))

        next_ready = np.minimum.accumulate(ready[::-1])[::-1]
        pause = np.maximum(next_ready - np.concatenate((start[:1], stop[:-1])), 0)
        blur = (turns.seen - turns.since)[order]
        is_long = pause > SHORTEST_PAUSE + BLUR * np.maximum(blur, np.roll(blur, 1))
        self._sums = {
            "work": cpu,
            "span": by_time(length / working),
            "least_span": by_time(length / np.clip(waiting, working, workers)),
            "serial": by_time(length / working * (working < ALONE)),
            "paused": np.repeat(np.cumsum(pause * is_long), 2),
            "all_pauses": np.repeat(np.cumsum(pause), 2),
            "turns": np.arange(1, len(cpu) + 1) // 2.0,
        }
        self._origin = turns.origin[order]

    def _gathered(self, name: str, weighted: Clock, cuts: Floats) -> tuple[Floats, Floats]:
        times = np.unique(np.concatenate((self._time, cuts)))
        weight = np.diff(weighted(times)) / np.maximum(np.diff(times), TINY)
        amounts = np.diff(np.interp(times, self._time, self._sums[name])) * weight
        return times, np.concatenate(([0.0], np.cumsum(amounts)))

    def stretch(self, weighted: Clock, cuts: Floats) -> Stretch:
        """`weighted` gives the seconds that count by each time of the run. Its rate changes at `cuts`."""
        return Stretch(**{name: float(self._gathered(name, weighted, cuts)[1][-1]) for name in self._sums})

    def clock(self, weighted: Clock, cuts: Floats, pauses: str = "paused") -> Clock:
        """From times of the run to those on the larger machine."""
        (times, span), (_, paused) = (self._gathered(name, weighted, cuts) for name in ("span", pauses))
        return lambda asked: np.interp(asked, times, span + paused)

    def work_of(self, origin: int, weighted: Clock) -> float:
        """The seconds that count in the turns of threads of one origin."""
        return float(np.diff(weighted(self._time))[::2][self._origin == origin].sum())


def _previous(stop: Floats, thread: Ints) -> Floats:
    """When the same thread's turn before ended."""
    order = np.argsort(thread, kind="stable")
    previous = np.full(len(stop), -math.inf)
    same = np.flatnonzero(np.diff(thread[order]) == 0)
    previous[order[same + 1]] = stop[order[same]]
    return previous
