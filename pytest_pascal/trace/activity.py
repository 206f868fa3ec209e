"""What each thread was doing at each moment: the innermost thing that it had begun and not ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.arrays import Bools, Floats, Ints, by_group
from pytest_pascal.trace.events import MPI_CALLS, Kind, Thread, Trace, among
from pytest_pascal.trace.views import Synchronisations

HANDED_OUT = (Kind.CHUNK, Kind.TASK)
WORKS = (Kind.TEAM_WORK, *HANDED_OUT, Kind.THREAD)
MEETINGS = (Kind.PARALLEL, Kind.BARRIER, Kind.WAIT, Kind.JOIN, *MPI_CALLS)
WAITS = (*MEETINGS, Kind.TASK_WAIT, Kind.LOCK_WAIT, Kind.GIL_WAIT)
CALLS = (*WORKS, *WAITS, Kind.LOCK_HOLD, Kind.SIGNAL)  # all that an activity is made of
STRETCH_ENDS = (*MEETINGS, Kind.TEAM_WORK, Kind.THREAD)
INSTANT = 1e-10  # shorter than a tick: keeps an event's end after its start


@dataclass(frozen=True)
class Activity:
    """One row for each edge of an event, in order of thread and time. A row lasts until the thread's next."""

    thread: Ints
    time: Floats
    until: Floats
    event: Ints  # whose edge it is; -1 at the ends of a process
    opens: Bools
    inner: Ints  # the work or wait that follows the edge; -1 outside all
    inner_kind: Ints
    busy: Bools
    stretch: Ints  # rows between two meetings of threads share a number
    stretch_starts: Ints

    def seconds_of(self, rows: Ints | slice) -> Floats:
        return self.until[rows] - self.time[rows]

    def thread_bounds(self, threads: int) -> Ints:
        """Gives each thread's first row, and then the number of rows."""
        return np.searchsorted(self.thread, np.arange(threads + 1, dtype=self.thread.dtype))

    def stretch_edges(self, stretches: Ints) -> tuple[Ints, Ints]:
        """Gives the event before each stretch, and the event after it; -1 at the ends of a thread."""
        first, following = self.stretch_starts[stretches], self._last_row(stretches) + 1
        following = np.minimum(following, len(self.event) - 1)
        goes_on = self.thread[following] == self.thread[first]
        return self.event[first], np.where(goes_on, self.event[following], -1)

    def stretch_seconds(self, stretches: Ints) -> Floats:
        return self.until[self._last_row(stretches)] - self.time[self.stretch_starts[stretches]]

    def _last_row(self, stretches: Ints) -> Ints:
        return np.asarray(np.append(self.stretch_starts, len(self.event))[stretches + 1] - 1)


@dataclass(frozen=True)
class Pieces:
    """Rows of an Activity, placed in projected or replayed time."""

    row: Ints
    thread: Ints
    start: Floats
    stop: Floats
    at_lock: Bools  # waits that a replay found, before the hold that the row begins

    def moved(self, start: Floats, stop: Floats) -> Pieces:
        """Moves the pieces to other times, without those that no longer last any."""
        kept = stop > start
        return Pieces(self.row[kept], self.thread[kept], start[kept], stop[kept], self.at_lock[kept])


def measured_pieces(activity: Activity) -> Pieces:
    """Gives the rows in which a thread works or waits, at the times when it did."""
    rows = np.flatnonzero(activity.busy | (activity.inner >= 0))
    at_lock = np.zeros(len(rows), np.bool_)
    return Pieces(rows, activity.thread[rows], activity.time[rows], activity.until[rows], at_lock)


def _edges(trace: Trace, thread: Thread, events: Ints) -> tuple[Floats, Ints, Bools]:
    """Gives the time, event and whether it opens, for each edge on one thread.

    At one instant, ends come first, the inner before the outer; then starts, the outer first."""
    start = trace.start[events]
    stop = np.maximum(trace.stop[events], start + INSTANT)
    outer_first: Ints | slice = slice(None)
    if ((start[1:] < start[:-1]) | ((start[1:] == start[:-1]) & (stop[1:] > stop[:-1]))).any():
        outer_first = np.lexsort((-stop, start))
    life = [thread.stop + 2 * INSTANT, thread.start] if thread.main else []  # outlasts its events
    time = np.concatenate((stop[::-1], life, start[outer_first]))
    event = np.concatenate((events[::-1], np.full(len(life), -1), events[outer_first]), dtype=np.int32)
    order = np.argsort(time, kind="stable")
    return time[order], event[order], order >= len(time) // 2


def _innermost(event: Ints, opens: Bools, nests: Bools) -> Ints:
    """Gives, for each edge, the event that was opened last at the depth that follows it."""
    depth = np.cumsum((opens & nests).view(np.int8) - (~opens & nests).view(np.int8), dtype=np.int32)
    by_depth = by_group(depth)
    latest = np.maximum.accumulate((opens & nests)[by_depth] * np.arange(len(depth), dtype=np.int32))
    inner = np.empty_like(event)
    inner[by_depth] = event[by_depth][latest]
    inner[depth == 0] = -1
    return inner


def find_activity(trace: Trace, events: Ints) -> Activity:
    """`events`: calls, and any others whose edges should split rows, in order."""
    edges = [_edges(trace, *own) for own in zip(trace.threads, trace.by_thread(events), strict=True)]
    sizes = [len(time) for time, _, _ in edges]
    thread = np.repeat(np.arange(len(edges), dtype=np.int32), sizes)
    time, event, opens = (np.concatenate(column) for column in zip(*edges, strict=True))
    del edges

    kind = trace.kind_of(event)
    inner = _innermost(event, opens, among(kind, (*WORKS, *WAITS)))
    inner_kind = trace.kind_of(inner)
    alive = np.logical_xor.accumulate(event < 0)  # main threads, between the ends of their process
    last = np.diff(thread, append=np.int32(-1)) != 0
    until = np.roll(time, -1)
    until[last] = time[last]

    meets = among(kind, STRETCH_ENDS) | (event < 0) | np.roll(last, 1)
    signals = np.flatnonzero(among(kind, [Kind.SIGNAL]))
    meets[signals] |= Synchronisations(trace, event[signals]).starts_thread
    return Activity(
        thread=thread,
        time=time,
        until=until,
        event=event,
        opens=opens,
        inner=inner,
        inner_kind=inner_kind,
        busy=(alive & (inner < 0)) | among(inner_kind, WORKS),
        stretch=np.cumsum(meets, dtype=np.int32) - 1,
        stretch_starts=np.flatnonzero(meets),
    )
