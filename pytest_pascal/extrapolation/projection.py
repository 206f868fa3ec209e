"""From what each iteration owes to the timeline of a full run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.extrapolation.loops import Debt, MarkedLoop, close_blocks, find_loops
from pytest_pascal.trace.events import Floats, Kind, Trace, group_argmax, group_sum, groups
from pytest_pascal.trace.spans import Spans, TimeMap


@dataclass
class Projection:
    time_map: TimeMap
    loops: list[tuple[MarkedLoop, Debt]]


def project(trace: Trace) -> Projection:
    close_blocks(trace)
    projection = Projection(TimeMap(), [])
    start, stop = trace.start, trace.stop
    for level in _inner_first(find_loops(trace)):
        if projection.time_map.stages:
            start, stop = projection.time_map(trace.start), projection.time_map(trace.stop)
        debts = [
            (loop, loop.debt(start, stop, [other for other in level if other is not loop])) for loop in level
        ]
        projection.loops += debts
        owing = [(loop, debt) for loop, debt in debts if debt.owed.any()]
        if owing:
            projection.time_map = projection.time_map.then(*_stretch(owing, start))
        for loop in level:
            if loop.overflowed:
                projection.time_map = _unlogged(loop, projection.time_map)
    return projection


def _inside(inner: MarkedLoop, outer: MarkedLoop) -> bool:
    if any(outer.id in site.path for site in inner.sites):
        return True
    trace = inner.trace
    if inner is outer or (
        outer.kind == Kind.SAMPLE and not all(trace.lanes[s.lane].main for s in outer.sites)
    ):
        return False
    first, last = inner.reach(trace.start, trace.stop)
    order = outer.events[np.argsort(trace.start[outer.events])]
    around = np.searchsorted(trace.start[order], first, "right") - 1
    reach = np.maximum.accumulate(trace.stop[order])
    return bool(np.mean((around >= 0) & (last <= reach[around])) > 0.9)


def _inner_first(loops: list[MarkedLoop]) -> list[list[MarkedLoop]]:
    levels = []
    while loops:
        level = [outer for outer in loops if not any(_inside(inner, outer) for inner in loops)] or loops
        levels.append(level)
        loops = [loop for loop in loops if not any(loop is done for done in level)]
    return levels


def _stretch(owing: list[tuple[MarkedLoop, Debt]], start: Floats) -> tuple[Spans, Floats]:
    """Passes that overlap in time form an entry, which lasts until its last thread would finish."""
    begin = np.concatenate([start[loop.events] for loop, _ in owing])
    until = np.concatenate([debt.until for _, debt in owing])
    owed = np.concatenate([debt.owed for _, debt in owing])
    lane = np.concatenate([loop.lane for loop, _ in owing])
    fixed = np.concatenate([np.full(len(loop.events), not loop.self_scheduled) for loop, _ in owing])
    last = np.concatenate([loop.is_last for loop, _ in owing])
    firsts = np.flatnonzero(np.roll(last, 1))
    entries = Spans.covering(np.minimum.reduceat(begin, firsts), np.maximum.reduceat(until, firsts))
    entry = entries.holding(begin)

    share = groups(entry, lane)  # one thread's part in one entry
    final = group_argmax(share, until)
    share_entry, finish = entry[final], until[final]
    threads = np.bincount(share_entry)
    # Self-scheduled work goes to whoever is free, so every thread owes the same part of it.
    pooled = group_sum(entry, owed * ~fixed) / threads
    late = finish + group_sum(share, owed * fixed) + pooled[share_entry]
    extra = late[group_argmax(share_entry, late)] - entries.stop
    # A ragged end that comes from a large chunk grows with the rest. A lone iteration's does not,
    # and in a thinned chunk about half of the last one is there by rounding.
    lone = np.concatenate([np.where(loop.in_large_chunks(), 0.5, 1.0) for loop, _ in owing])
    straggler = final[group_argmax(share_entry, finish)]
    ragged = entries.stop - group_sum(share_entry, finish) / threads - ((until - begin) * lone)[straggler]
    growth = pooled * threads / np.maximum(group_sum(entry, (until - begin) * ~fixed), 1e-15)
    extra = np.maximum(extra + growth * np.maximum(ragged, 0), 0)

    cover = Spans.covering(begin, until)
    owner = entries.holding(cover.start)
    covered = np.maximum(group_sum(owner, cover.lengths, len(extra)), 1e-15)
    return cover, (extra / covered)[owner] * cover.lengths


def _unlogged(loop: MarkedLoop, time_map: TimeMap) -> TimeMap:
    """Iterations after the log filled up are known by each thread's totals alone."""
    trace = loop.trace
    timed = (trace.stop - trace.start)[loop.events] * ~trace.unfinished[loop.events]
    logged = group_sum(loop.lane, timed * np.maximum(loop.weight - 1, 0), len(trace.lanes))
    total = np.bincount(
        [site.lane for site in loop.sites], [site.owed for site in loop.sites], len(trace.lanes)
    )
    rest = Spans.between(float(trace.stop[loop.events].max()), max(site.last for site in loop.sites))
    if rest.seconds <= 0:
        return time_map
    return time_map.then(time_map.spans(rest), np.array([max(float((total - logged).max()), 0.0)]))
