"""The time that workers sleep while work waits for them.

No hook sees work arrive. But a thread that wakes and finds work has slept too long, and so has one
whose sleep nobody else works through."""

from __future__ import annotations

import numpy as np

from pytest_pascal.model import Loss
from pytest_pascal.trace.activity import CALLS, find_activity
from pytest_pascal.trace.arrays import TINY, Floats, group_rows, groups
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.spans import Clock, Spans
from pytest_pascal.trace.views import Stalls

SLEEPING = "sleeping"
FOUND_WORK = 150e-6  # seconds; looking into an empty queue takes less
MOST_CALLS = 300_000  # that are looked through


def _under_way(start: Floats, stop: Floats, times: Floats) -> Floats:
    return (
        np.searchsorted(np.sort(start), times, "right") - np.searchsorted(np.sort(stop), times, "right")
    ).astype(float)


def sleeping_losses(trace: Trace, clock: Clock, workers: int, seconds: float) -> list[Loss]:
    """Gives one loss for each line that sleeps. `clock` gives the judged region's seconds by each time."""
    sleeps, calls = trace.of(Kind.SLEEP), trace.of(*CALLS)
    if not len(sleeps) or len(calls) > MOST_CALLS:
        return []
    activity, woke = find_activity(trace, calls), trace.start[sleeps]
    fell = woke - Stalls(trace, sleeps).seconds
    in_work, worked_after = np.zeros(len(sleeps), np.bool_), np.zeros(len(sleeps))
    for rows in filter(len, group_rows(trace.thread[sleeps])):
        own = activity.busy & (activity.thread == trace.thread[sleeps[rows[0]]])
        busy = Spans(activity.time[own], activity.until[own])
        in_work[rows] = (
            2 * (busy.accumulate(woke[rows]) - busy.accumulate(fell[rows])) > woke[rows] - fell[rows]
        )
        worked_after[rows] = busy.accumulate(np.append(fell[rows][1:], trace.end)) - busy.accumulate(
            woke[rows]
        )

    start, stop = activity.time[activity.busy], activity.until[activity.busy]
    edges = np.unique(np.concatenate((start, stop, fell, woke)))
    middle, length = (edges[:-1] + edges[1:]) / 2, np.diff(clock(edges))
    working = np.maximum(
        _under_way(start, stop, middle) - _under_way(fell[in_work], woke[in_work], middle), 0
    )
    if (working * length).sum() < (length * (working == 0)).sum() / workers / 4:
        return []  # It hardly computes, so its sleeps stand for its work.
    idle, asleep = np.maximum(workers - working, 0), np.maximum(_under_way(fell, woke, middle), 1)

    def during_each(rate: Floats) -> Floats:
        total = np.concatenate(([0.0], np.cumsum(rate * length)))
        return np.asarray(np.interp(woke, edges, total) - np.interp(fell, edges, total))

    for_all = during_each(idle * (working == 0) / asleep)
    charge = for_all + during_each(np.minimum(idle / asleep, 1) * (working > 0)) * (worked_after > FOUND_WORK)
    losses = [
        Loss(
            SLEEPING,
            float(charge[rows].sum() / max(workers * seconds, TINY)),
            trace.location(sleeps[rows[0]]),
            count=len(rows),
            grain=float((woke - fell)[rows].mean()),
        )
        for rows in group_rows(groups(trace.place_of(sleeps)))
    ]
    return sorted(losses, key=lambda loss: -loss.share)
