"""A run's lanes, for display."""

from __future__ import annotations

import numpy as np

from pytest_pascal.model import Timeline
from pytest_pascal.trace.activity import Pieces
from pytest_pascal.trace.events import MPI_CALLS, Ints, Kind, Trace

TIMELINE_SPANS = 1500
STATES = {
    **dict.fromkeys((Kind.LOCK_WAIT, Kind.LOCK_HOLD, Kind.GIL_WAIT), "lock"),
    **dict.fromkeys(MPI_CALLS, "message"),
}


def lane_name(trace: Trace, number: int) -> str:
    lane = trace.lanes[number]
    thread = sum(other.process == lane.process for other in trace.lanes[:number])
    if lane.rank >= 0:
        return f"rank {lane.rank}" + (f" thread {thread}" if thread else "")
    return (f"process {lane.process} " if lane.process else "") + f"thread {thread}"


def timeline(trace: Trace, pieces: Pieces, waits_at: Ints, position: Ints) -> Timeline:
    """The earliest spans, where there are too many: thinning them would hide the pattern.
    `waits_at`: each piece's site, or -1 for work. `position`: each lane's row."""
    order = np.lexsort((pieces.start, pieces.lane))
    lane, label, start, stop = pieces.lane[order], waits_at[order], pieces.start[order], pieces.stop[order]
    opens = np.concatenate(
        ([True], (np.diff(lane) != 0) | (np.diff(label) != 0) | (start[1:] - stop[:-1] > 1e-9))
    )
    lane, label, start, stop = lane[opens], label[opens], start[opens], stop[np.roll(opens, -1)]
    kept = np.sort(np.argsort(start, kind="stable")[:TIMELINE_SPANS])
    sites, numbers = np.unique(label[kept], return_inverse=True)
    labels = [
        ("work", "")
        if site < 0
        else (STATES.get(Kind(trace.sites[site].kind), "wait"), trace.sites[site].location)
        for site in sites
    ]
    return Timeline(
        position[lane[kept]].tolist(),
        start[kept].round(7).tolist(),
        stop[kept].round(7).tolist(),
        numbers.tolist(),
        labels,
    )
