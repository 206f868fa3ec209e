"""The time that each region covers, over all threads."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from pytest_pascal.model import LOOP, MARKED, PROGRAM, SETUP, Region
from pytest_pascal.trace.arrays import TINY, Ints, group_rows
from pytest_pascal.trace.events import LOOPS, MARKS, Kind, Site, Trace
from pytest_pascal.trace.spans import Spans, TimeMap


@dataclass(frozen=True)
class Extent:
    """When a region was open on any thread."""

    spans: Spans
    region: Region | None = None
    unlogged: float = 0.0  # seconds that it covered after its last logged entry
    last: float = 0.0

    def seconds(self, time_map: TimeMap) -> float:
        covered = time_map.spans(self.spans).seconds
        if self.unlogged <= 0:
            return covered
        rest = Spans.between(min(float(self.spans.stop[-1]), self.last - self.unlogged), self.last)
        return covered + self.unlogged / rest.seconds * time_map.spans(rest).seconds


def _key(site: Site, prefix: tuple[int, ...] = ()) -> str:
    path = (*prefix, *site.path)
    if site.kind == Kind.PARALLEL:
        return f"{'.'.join(map(str, path))}@{site.location}"
    return ".".join(map(str, (*path, site.id)))


def _keys(trace: Trace, entries: dict[int, Ints]) -> dict[int, str]:
    """Gives the region that each site belongs to.

    A worker's lie inside those that the main thread has open."""
    main_marks = {
        number: site
        for number, site in enumerate(trace.sites)
        if site.kind in MARKS and trace.threads[site.thread].main
    }
    paths = {site.id: site.path for site in main_marks.values()}
    keys, around = {}, None
    for number, events in entries.items():
        site = trace.sites[number]
        prefix: tuple[int, ...] = ()
        root = site.path[0] if site.path else site.id if site.kind in MARKS else None
        if not trace.threads[site.thread].main and root in paths:
            prefix = paths[root]
        elif not trace.threads[site.thread].main:
            if around is None:
                around = np.flatnonzero(np.isin(trace.site, list(main_marks)))
                starts, stops = trace.start[around], trace.stop[around]
            holding = around[(starts <= trace.start[events[0]]) & (stops >= trace.stop[events[0]])]
            outer = trace.sites[trace.site[holding[-1]]] if len(holding) else None
            prefix = (*outer.path, outer.id) if outer else ()
        keys[number] = _key(site, prefix)
    return keys


def find_extents(trace: Trace, gaps: bool = False) -> dict[str, Extent]:
    """Finds each region's extent, by its key. With `gaps`, the time between regions forms regions too."""
    extents = {PROGRAM: Extent(Spans.between(trace.begin, trace.end))}
    events = trace.of(*MARKS, Kind.PARALLEL)
    during_import = (trace.start[events] < trace.begin) & (trace.kind[events] == Kind.PARALLEL)
    events = events[~during_import]
    if trace.time_map.stages:  # ranks run on for a moment after the cut
        events = events[trace.start[events] < trace.end]
    if len(events):
        extents |= _named(trace, events)
    if loop := trace.main_loop or _longest_marked_loop(trace):
        extents |= {
            LOOP: Extent(Spans.between(*loop)),
            SETUP: Extent(Spans.between(trace.begin, max(loop[0], trace.begin))),
        }
    marks = trace.of(*MARKS)
    if len(marks):
        ends = [site.last for site in trace.sites if site.kind in MARKS]
        last = max(*ends, trace.stop[marks].max(), trace.stop[trace.of(Kind.PASS)].max(initial=0))
        extents[MARKED] = Extent(Spans.between(float(trace.start[marks].min()), float(last)))
    return extents | _gaps(trace, extents) if gaps else extents


def _longest_marked_loop(trace: Trace) -> tuple[float, float] | None:
    loops = [site for site in trace.sites if site.kind in LOOPS]
    longest = max(loops, key=lambda site: site.seconds).id if loops else None
    events = trace.of(*LOOPS)
    if not loops or not len(events := events[trace.id_of(events) == longest]):
        return None
    last = max(site.last for site in loops if site.id == longest)
    return float(trace.start[events].min()), max(float(trace.stop[events].max()), last)


def _named(trace: Trace, events: Ints) -> dict[str, Extent]:
    entries = {
        number: events[rows] for number, rows in enumerate(group_rows(trace.site[events])) if len(rows)
    }
    regions: dict[str, dict[int, Ints]] = defaultdict(dict)
    for number, key in _keys(trace, entries).items():
        regions[key][number] = entries[number]
    return {key: _extent(trace, regions[key]) for key in sorted(regions)}


def _extent(trace: Trace, entries: dict[int, Ints]) -> Extent:
    """Gives one region, from the logged entries of each of its sites, and from their totals for the rest."""
    sites, events = [trace.sites[number] for number in entries], np.concatenate(list(entries.values()))
    start, stop, first = trace.start[events], trace.stop[events], sites[0]
    stop = np.minimum(stop, trace.end) if trace.time_map.stages else stop
    stop_line = 0 if first.kind == Kind.PARALLEL else first.stop_line or first.line or 1
    spans, region = Spans.covering(start, stop), Region(first.file, first.line, stop_line)
    if sum(site.count for site in sites) <= len(events):
        return Extent(spans, region)
    logged, last = float((stop - start)[~trace.unfinished[events]].sum()), max(site.last for site in sites)
    # The entries that were not logged are taken to overlap as those that were.
    likewise = spans.seconds / max(logged, TINY) * (sum(site.seconds for site in sites) - logged)
    at_least = max(site.seconds for site in sites) - spans.seconds
    room = last - float(spans.start[0]) - spans.seconds
    return Extent(spans, region, min(max(likewise, at_least), room), last)


def _gaps(trace: Trace, extents: dict[str, Extent]) -> dict[str, Extent]:
    """Gives the time outside all regions, named after the outermost region that follows it."""
    regions = sorted((e.spans for e in extents.values() if e.region), key=lambda s: (s.start[0], -s.stop[0]))
    starts = np.concatenate([*(spans.start for spans in regions), [trace.end]])
    owners = np.repeat(np.arange(len(regions) + 1), [*(len(spans.start) for spans in regions), 1])
    busy = Spans.covering(starts, np.concatenate([*(spans.stop for spans in regions), [trace.end]]))
    order = np.argsort(starts, kind="stable")
    follower = owners[order][np.searchsorted(starts[order], busy.start)]
    opens = np.concatenate(([trace.begin], busy.stop[:-1]))
    return {
        f"p{number + 1}": Extent(
            Spans(opens[follower == owner], busy.start[follower == owner]), Region("gapregion")
        )
        for number, owner in enumerate(np.unique(follower))
    }
