"""What each lane was doing at each moment: the innermost thing that it had begun and not ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.events import MPI_CALLS, Bools, Floats, Ints, Kind, Trace, among

WORKS = (Kind.TEAM_WORK, Kind.CHUNK, Kind.TASK, Kind.THREAD)
MEETINGS = (Kind.PARALLEL, Kind.BARRIER, Kind.WAIT, Kind.JOIN, *MPI_CALLS)
WAITS = (*MEETINGS, Kind.TASK_WAIT, Kind.LOCK_WAIT, Kind.GIL_WAIT)
INSTANT = 1e-10  # shorter than a tick: keeps an event's end after its start


@dataclass
class Activity:
    """One row for each edge of an event, in order of lane and time. A row lasts until the lane's next."""

    lane: Ints
    time: Floats
    until: Floats
    event: Ints  # whose edge it is; -1 at the ends of a process
    opens: Bools
    inner: Ints  # the work or wait that follows the edge; -1 outside all
    inner_kind: Ints
    busy: Bools
    stretch: Ints  # rows between two meetings of threads share a number
    stretch_starts: Ints

    def stretch_edges(self) -> tuple[Ints, Ints]:
        """The event before each stretch, and the event after it; -1 at the ends of a lane."""
        starts, rows = self.stretch_starts, len(self.event)
        following = np.minimum(np.append(starts[1:], rows), rows - 1)
        return self.event[starts], np.where(
            self.lane[following] == self.lane[starts], self.event[following], -1
        )


@dataclass
class Pieces:
    """Rows of an Activity, placed in projected or replayed time."""

    row: Ints
    lane: Ints
    start: Floats
    stop: Floats
    at_lock: Bools | None = None  # waits that a replay found, before the hold that the row begins


def kinds_of(trace: Trace, events: Ints) -> Ints:
    return np.append(trace.kind, np.int8(0))[events]


def find_activity(trace: Trace, also: Ints | None = None) -> Activity:
    """`also`: further events whose edges split rows."""
    events = trace.of(*WORKS, *WAITS, Kind.LOCK_HOLD, Kind.SIGNAL)
    events = events if also is None else np.union1d(events, also)
    mains = [number for number, lane in enumerate(trace.lanes) if lane.main]
    start, stop = trace.start[events], np.maximum(trace.stop[events], trace.start[events] + INSTANT)
    births = [trace.lanes[main].start for main in mains]
    deaths = [trace.lanes[main].stop + 2 * INSTANT for main in mains]
    time = np.concatenate((start, stop, births, deaths))
    lane = np.concatenate((trace.lane[events], trace.lane[events], mains, mains)).astype(np.int32)
    event = np.concatenate((events, events, np.full(2 * len(mains), -1))).astype(np.int32)
    opens = np.repeat([True, False, True, False], [len(events), len(events), len(mains), len(mains)])
    # At one instant, ends come first, the inner before the outer; then starts, the outer first.
    tie = np.concatenate((np.exp(start - stop), -1.0 - np.arange(len(events)), np.zeros(2 * len(mains))))
    order = np.lexsort((tie, time, lane))
    time, lane, event, opens = time[order], lane[order], event[order], opens[order]
    del tie, order, start, stop

    kind = kinds_of(trace, event)
    nests = among(kind, (*WORKS, *WAITS))
    depth = np.cumsum(np.where(opens, 1, -1) * nests, dtype=np.int32)
    by_depth = np.argsort(depth, kind="stable")
    latest = np.maximum.accumulate(np.where((opens & nests)[by_depth], np.arange(len(depth)), 0))
    inner = np.empty_like(event)
    inner[by_depth] = event[by_depth[latest]]
    inner[depth == 0] = -1
    del by_depth, latest

    last = np.diff(lane, append=-1) != 0
    alive = np.cumsum(np.where(opens, 1, -1) * (event < 0), dtype=np.int32) > 0
    inner_kind = kinds_of(trace, inner)
    starts_thread = (kind == Kind.SIGNAL) & (np.append(trace.a, 0)[event] % 2 == 1)
    meets = (
        among(kind, (*MEETINGS, Kind.TEAM_WORK, Kind.THREAD)) | starts_thread | (event < 0) | np.roll(last, 1)
    )
    return Activity(
        lane=lane,
        time=time,
        until=np.where(last, time, np.roll(time, -1)),
        event=event,
        opens=opens,
        inner=inner,
        inner_kind=inner_kind,
        busy=np.where(inner < 0, alive, among(inner_kind, WORKS)),
        stretch=np.cumsum(meets, dtype=np.int32) - 1,
        stretch_starts=np.flatnonzero(meets),
    )
