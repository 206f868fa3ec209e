"""Takes waits for a CPU and interruptions out of a run in which all threads took turns on one."""

from __future__ import annotations

import itertools

import numpy as np

from pytest_pascal.trace.activity import HANDED_OUT, INSTANT, Activity
from pytest_pascal.trace.arrays import TINY, Floats, Ints, group_rows, group_sum, groups
from pytest_pascal.trace.events import Kind, Trace, among
from pytest_pascal.trace.views import Stalls

TIME_SLICE = 0.008  # about the longest that Linux lets one of several threads run
MANY_PASSES, INTERRUPTED = 10, 0.15  # At most this share of so many passes is taken to have been interrupted.
LONGEST_INTERRUPTION = 300e-6  # seconds, with the filling of the caches after it


def _stalled_by(trace: Trace, stalls: Ints, times: Floats) -> Floats:
    """Gives the seconds that one thread, whose stalls these are, had waited for a CPU by each time."""
    lost = np.concatenate(([0.0], np.cumsum(Stalls(trace, stalls).seconds)))
    return np.asarray(lost[np.searchsorted(trace.start[stalls], times + INSTANT, "right")])


def on_cpu_seconds(trace: Trace, activity: Activity) -> Floats:
    """Gives, for each row, the seconds that its thread did not spend waiting for a CPU."""
    own = activity.until - activity.time
    bounds = itertools.pairwise(activity.thread_bounds(len(trace.threads)))
    for stalls, (first, last) in zip(trace.by_thread(trace.of(Kind.STALL)), bounds, strict=True):
        if len(stalls) and first < last:
            times = activity.time[first:last]
            running = times - _stalled_by(trace, stalls, times)
            own[first : last - 1] = np.diff(np.maximum.accumulate(running))
    return own


def held_seconds(trace: Trace) -> float:
    """Gives the time for which locks were held, less that in which their holders waited for the CPU."""
    total, stalls = 0.0, trace.by_thread(trace.of(Kind.STALL))
    for holds, own in zip(trace.by_thread(trace.of(Kind.LOCK_HOLD)), stalls, strict=True):
        before, after = (_stalled_by(trace, own, edge[holds]) for edge in (trace.start, trace.stop))
        total += float(np.maximum(trace.seconds_of(holds) - (after - before), 0).sum())
    return total


def without_interruptions(trace: Trace, activity: Activity, on_cpu: Floats) -> Floats:
    """Trims the few longest of a thread's many passes through one piece of code.

    An interrupt or a change of threads counts as work. Of many threads that meet, one has always had one."""
    rows = np.flatnonzero(activity.busy & (activity.event >= 0) & ~among(activity.inner_kind, HANDED_OUT))
    piece = groups(trace.site[activity.event[rows]], activity.opens[rows].astype(np.int8))
    trimmed = on_cpu.copy()
    for own in (rows[each] for each in group_rows(piece) if len(each) >= MANY_PASSES):
        excess = on_cpu[own] - np.quantile(on_cpu[own], 1 - INTERRUPTED)
        trimmed[own] -= np.where((excess > 0) & (excess < LONGEST_INTERRUPTION), excess, 0)
    return trimmed


def doubtful_share(activity: Activity, on_cpu: Floats) -> Floats | None:
    """Gives the share of each row's work that may be on the wrong thread.

    None if there is no such work.

    Plain threads can share out work through a counter that no hook sees, and taking turns on one CPU then
    gives whole time slices to some of them."""
    plain = activity.busy & (activity.inner_kind == Kind.THREAD)
    if not plain.any():
        return None
    waited = group_sum(activity.stretch, (activity.until - activity.time - on_cpu) * plain).max()
    own = np.maximum(group_sum(activity.stretch, on_cpu * plain), TINY)
    return np.asarray(np.minimum(min(TIME_SLICE, waited) / own, 1)[activity.stretch] * plain)
