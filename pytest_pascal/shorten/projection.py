"""From each iteration's skipped time to the timeline of a full run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.shorten.kinds import find_loops
from pytest_pascal.shorten.kinds.events import Costs, MarkedLoop
from pytest_pascal.trace.arrays import TINY, Floats, group_argmax, group_sum, groups
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.spans import Spans, TimeMap

NESTED = 0.9  # of an inner loop's visits lie in the outer's iterations; a few may come in the set-up
ROUNDING = 0.5  # about this much of a thinned chunk's last iteration is there by rounding


@dataclass(frozen=True)
class Projection:
    time_map: TimeMap
    loops: list[tuple[MarkedLoop, Costs]]


def project(trace: Trace) -> Projection:
    """Stretches each level of nested loops in turn, from the innermost."""
    time_map, loops = trace.time_map, []
    for level in _inner_first(find_loops(trace)):
        start, stop = time_map(trace.start), time_map(trace.stop)
        costed = [
            (loop, loop.costs(start, stop, [other for other in level if other is not loop])) for loop in level
        ]
        loops += costed
        if cut_short := [(loop, costs) for loop, costs in costed if costs.skipped_time.any()]:
            time_map = time_map.then(*_stretch(cut_short, start))
        for loop in level:
            if loop.overflowed:
                time_map = _unlogged(loop, time_map)
    return Projection(time_map, loops)


def _inside(inner: MarkedLoop, outer: MarkedLoop) -> bool:
    if any(outer.id in site.path for site in inner.sites):
        return True
    if inner is outer or not outer.holds_other_threads:
        return False
    trace, (first, last) = inner.trace, inner.reach
    order = outer.events[np.argsort(trace.start[outer.events], kind="stable")]
    around = np.searchsorted(trace.start[order], first, "right") - 1
    reach = np.maximum.accumulate(trace.stop[order])
    return bool(np.mean((around >= 0) & (last <= reach[around])) > NESTED)


def _inner_first(loops: list[MarkedLoop]) -> list[list[MarkedLoop]]:
    levels = []
    while loops:
        level = [outer for outer in loops if not any(_inside(inner, outer) for inner in loops)] or loops
        levels.append(level)
        loops = [loop for loop in loops if loop not in level]
    return levels


def _stretch(loops: list[tuple[MarkedLoop, Costs]], start: Floats) -> tuple[Spans, Floats]:
    """Gives the spans in which iterations ran, and the seconds to add to each.

    Visits that overlap in time form an entry, which lasts until its last thread would finish."""
    begin = np.concatenate([start[loop.events] for loop, _ in loops])
    until = np.concatenate([costs.until for _, costs in loops])
    skipped_time = np.concatenate([costs.skipped_time for _, costs in loops])
    thread = np.concatenate([loop.thread for loop, _ in loops])
    fixed = np.concatenate([np.full(len(loop.events), not loop.self_scheduled) for loop, _ in loops])
    firsts = np.flatnonzero(np.roll(np.concatenate([loop.is_last for loop, _ in loops]), 1))
    entries = Spans.covering(np.minimum.reduceat(begin, firsts), np.maximum.reduceat(until, firsts))
    entry = entries.holding(begin)

    share = groups(entry, thread)  # one thread's part in one entry
    final = group_argmax(share, until)
    share_entry, finish = entry[final], until[final]
    threads = np.bincount(share_entry)
    # Self-scheduled work goes to whoever is free, so every thread takes the same part of it.
    pooled = group_sum(entry, skipped_time * ~fixed) / threads
    late = finish + group_sum(share, skipped_time * fixed) + pooled[share_entry]
    extra = late[group_argmax(share_entry, late)] - entries.stop
    if pooled.any():  # a ragged end that comes from a large chunk grows with the rest; a lone iteration's not
        lone = np.concatenate([np.where(loop.in_large_chunks(), ROUNDING, 1.0) for loop, _ in loops])
        straggler = final[group_argmax(share_entry, finish)]
        ragged = entries.stop - group_sum(share_entry, finish) / threads - ((until - begin) * lone)[straggler]
        growth = pooled * threads / np.maximum(group_sum(entry, (until - begin) * ~fixed), TINY)
        extra += growth * np.maximum(ragged, 0)

    cover = Spans.covering(begin, until)
    owner = entries.holding(cover.start)
    covered = np.maximum(group_sum(owner, cover.lengths, len(extra)), TINY)
    return cover, (np.maximum(extra, 0) / covered)[owner] * cover.lengths


def _unlogged(loop: MarkedLoop, time_map: TimeMap) -> TimeMap:
    """Adds the skipped time from after the log filled up, which only each thread's totals know."""
    trace, threads = loop.trace, len(loop.trace.threads)
    timed = trace.seconds_of(loop.events) * ~trace.unfinished[loop.events]
    logged = group_sum(loop.thread, timed * np.maximum(loop.weight - 1, 0), threads)
    total = np.bincount(
        [site.thread for site in loop.sites], [site.skipped_time for site in loop.sites], threads
    )
    rest = Spans.between(float(trace.stop[loop.events].max()), max(site.last for site in loop.sites))
    if rest.seconds <= 0:
        return time_map
    return time_map.then(time_map.spans(rest), np.array([max(float((total - logged).max()), 0.0)]))
