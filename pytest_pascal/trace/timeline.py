"""A run's threads, for display."""

from __future__ import annotations

from collections import Counter

import numpy as np

from pytest_pascal.model import Timeline
from pytest_pascal.trace.activity import Pieces
from pytest_pascal.trace.arrays import Ints
from pytest_pascal.trace.events import MPI_CALLS, NANOSECOND, Kind, Trace

TIMELINE_SPANS = 1500  # about one for each pixel across a chart
DECIMALS = 7  # of a second: finer than a call, and short in a record
STATES = {
    **dict.fromkeys((Kind.LOCK_WAIT, Kind.LOCK_HOLD, Kind.GIL_WAIT), "lock"),
    **dict.fromkeys(MPI_CALLS, "message"),
}


def thread_names(trace: Trace) -> list[str]:
    names = []
    earlier: Counter[int] = Counter()
    for thread in trace.threads:
        number = earlier[thread.process]
        earlier[thread.process] += 1
        if thread.rank >= 0:
            names.append(f"rank {thread.rank}" + (f" thread {number}" if number else ""))
        else:
            names.append((f"process {thread.process} " if thread.process else "") + f"thread {number}")
    return names


def timeline(trace: Trace, pieces: Pieces, waits_at: Ints, position: Ints) -> Timeline:
    """Joins like pieces into spans, and keeps the earliest: thinning them would hide the pattern.

    `waits_at`: each piece's site, or -1 for work. `position`: each thread's row.
    """
    order = np.lexsort((pieces.start, pieces.thread))
    thread, label, start, stop = (
        pieces.thread[order],
        waits_at[order],
        pieces.start[order],
        pieces.stop[order],
    )
    apart = (np.diff(thread) != 0) | (np.diff(label) != 0) | (start[1:] - stop[:-1] > NANOSECOND)
    opens = np.concatenate(([True], apart))
    thread, label, start, stop = thread[opens], label[opens], start[opens], stop[np.roll(opens, -1)]
    kept = np.sort(np.argsort(start, kind="stable")[:TIMELINE_SPANS])
    sites, numbers = np.unique(label[kept], return_inverse=True)
    labels = [
        ("work", "")
        if site < 0
        else (STATES.get(Kind(trace.sites[site].kind), "wait"), trace.sites[site].location)
        for site in sites
    ]
    return Timeline(
        position[thread[kept]].tolist(),
        start[kept].round(DECIMALS).tolist(),
        stop[kept].round(DECIMALS).tolist(),
        numbers.tolist(),
        labels,
    )
