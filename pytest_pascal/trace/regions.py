"""The time that each region covers, over all threads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.model import MARKED, PROGRAM, Region
from pytest_pascal.trace.events import MARKS, Ints, Kind, Site, Trace, group_sum
from pytest_pascal.trace.spans import Spans, TimeMap


@dataclass
class Extent:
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


def _keys(trace: Trace, events: Ints) -> dict[int, str]:
    """A worker's regions lie inside those that the main thread has open."""
    numbers, positions = np.unique(trace.site[events], return_index=True)
    on_main = np.array([lane.main for lane in trace.lanes])[trace.lane[events]]
    around = events[on_main & (trace.kind[events] != Kind.PARALLEL)]
    paths = {site.id: site.path for site in trace.sites if site.kind in MARKS and trace.lanes[site.lane].main}
    starts, stops = trace.start[around], trace.stop[around]
    keys = {}
    for number, first in zip(numbers.tolist(), events[positions], strict=True):
        site = trace.sites[number]
        prefix: tuple[int, ...] = ()
        root = site.path[0] if site.path else site.id if site.kind in MARKS else None
        if not trace.lanes[site.lane].main and root in paths:
            prefix = paths[root]
        elif not trace.lanes[site.lane].main:
            holding = around[(starts <= trace.start[first]) & (stops >= trace.stop[first])]
            outer = trace.sites[trace.site[holding[-1]]] if len(holding) else None
            prefix = (*outer.path, outer.id) if outer else ()
        keys[number] = _key(site, prefix)
    return keys


def find_extents(trace: Trace, gaps: bool = False) -> dict[str, Extent]:
    extents = {PROGRAM: Extent(Spans.between(trace.begin, trace.end))}
    events = trace.of(*MARKS, Kind.PARALLEL)
    events = events[
        (trace.start[events] >= trace.begin) | (trace.kind[events] != Kind.PARALLEL)
    ]  # not an import's
    if len(events):
        extents |= _named(trace, events)
    marks = trace.of(*MARKS)
    if len(marks):
        ends = [site.last for site in trace.sites if site.kind in MARKS]
        last = max(*ends, trace.stop[marks].max(), trace.stop[trace.of(Kind.PASS)].max(initial=0))
        extents[MARKED] = Extent(Spans.between(float(trace.start[marks].min()), float(last)))
    return extents | _gaps(trace, extents) if gaps else extents


def _named(trace: Trace, events: Ints) -> dict[str, Extent]:
    keys = _keys(trace, events)
    names = sorted(set(keys.values()))
    numbering = {name: position for position, name in enumerate(names)}
    name_of_site = np.zeros(len(trace.sites), np.int64)
    name_of_site[list(keys)] = [numbering[key] for key in keys.values()]
    name = name_of_site[trace.site[events]]
    order = np.argsort(name, kind="stable")
    logged = group_sum(trace.site, (trace.stop - trace.start) * ~trace.unfinished, len(trace.sites))
    entries = np.bincount(trace.site, minlength=len(trace.sites))
    extents = {}
    for key, own in zip(
        names, np.split(events[order], np.flatnonzero(np.diff(name[order])) + 1), strict=True
    ):
        numbers = np.unique(trace.site[own]).tolist()
        site = trace.sites[numbers[0]]
        stop_line = 0 if site.kind == Kind.PARALLEL else site.stop_line or site.line or 1
        extent = Extent(
            Spans.covering(trace.start[own], trace.stop[own]), Region(site.file, site.line, stop_line)
        )
        if sum(trace.sites[number].count for number in numbers) > entries[numbers].sum():
            extent.last = max(trace.sites[number].last for number in numbers)
            # The entries that were not logged are taken to overlap as those that were.
            overlap = extent.spans.seconds / max(logged[numbers].sum(), 1e-15)
            rests = [trace.sites[number].seconds - logged[number] for number in numbers]
            room = extent.last - float(extent.spans.start[0]) - extent.spans.seconds
            longest = max(trace.sites[number].seconds for number in numbers) - extent.spans.seconds
            extent.unlogged = min(max(overlap * sum(rests), longest), room)
        extents[key] = extent
    return extents


def _gaps(trace: Trace, extents: dict[str, Extent]) -> dict[str, Extent]:
    """The time outside all regions, named after the outermost region that follows it."""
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
