"""Boils one trace down to the few figures that are kept of a run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pytest_pascal.clock import now
from pytest_pascal.model import MARKED, PROGRAM, Loop, Loss, Region, TimeBreakdown, keys_for
from pytest_pascal.shorten.loop_summary import summarise
from pytest_pascal.shorten.projection import project
from pytest_pascal.trace.accounting import LATE_AT_THE_MARK, SMALLEST_SHARE, account
from pytest_pascal.trace.activity import CALLS, find_activity, measured_pieces
from pytest_pascal.trace.arrays import TINY, Floats
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.messages import find_partners
from pytest_pascal.trace.regions import find_extents
from pytest_pascal.trace.sleeps import sleeping_losses
from pytest_pascal.trace.spans import Clock, Spans, TimeMap
from pytest_pascal.trace.windows import calls_around, choose_windows

EVENTS_PER_SECOND = 60_000  # of the run. A breakdown takes 1 to 2 us for each, so about a tenth of the run
FEWEST_EVENTS = 12_000  # what a run of 0.2 s gets: over 100 windows, for shares within about 0.02
REPLAYED_REGIONS = 12  # the longest; a report shows no more


@dataclass(frozen=True)
class Times:
    """The fields of a Run that every trace gives."""

    times: dict[str, float]
    observed: dict[str, float]
    offsets: dict[str, float]
    loops: list[Loop]
    ended_early: bool
    log_full: bool


@dataclass(frozen=True)
class Scope:
    """A region, as weights on the time of the run."""

    key: str
    weighted: Clock  # its seconds by each time, with those of skipped iterations
    cuts: Floats  # its edges


class RunSummary:
    """`wall` is how long the run took, which limits the events that a breakdown looks at."""

    def __init__(self, trace: Trace, wall: float, gaps: bool = False) -> None:
        self.trace = trace
        self.most_events = max(round(wall * EVENTS_PER_SECOND), FEWEST_EVENTS)
        self.projection = project(trace)
        self.extents = find_extents(trace, gaps)

    @property
    def regions(self) -> dict[str, Region]:
        return {key: extent.region for key, extent in self.extents.items() if extent.region}

    @property
    def warnings(self) -> list[str]:
        trace, regions = self.trace, self.trace.of(Kind.REGION)
        unstopped = regions[trace.unfinished[regions]]
        if trace.ended_early or not len(unstopped):
            return []
        site = trace.sites[trace.site[unstopped[0]]]
        place = f"region {site.id}, started at {site.location},"
        return [f"{place} is never stopped, so it lasts until the program ends."]

    def times(self) -> Times:
        """Gives region times and marked loops, from all events and the sites' totals."""
        time_map, extents = self.projection.time_map, self.extents
        projected = {key: time_map.spans(extent.spans) for key, extent in extents.items()}
        loops = []
        for loop, costs in self.projection.loops:
            overlap = {}
            if loop.truncated:
                cover = time_map.spans(loop.entries)
                overlap = {
                    key: seconds for key, spans in projected.items() if (seconds := cover.overlap(spans))
                }
            loops.append(summarise(loop, costs, overlap))
        return Times(
            times={key: extent.seconds(time_map) for key, extent in extents.items()},
            observed={key: extent.seconds(TimeMap()) for key, extent in extents.items() if time_map.stages},
            offsets={
                key: float(spans.start[0] - projected[PROGRAM].start[0]) for key, spans in projected.items()
            },
            loops=loops,
            ended_early=self.trace.ended_early,
            log_full=self.trace.cut is not None,
        )

    def judged_scope(self, region: str | None) -> Scope | None:
        return self.scope(keys) if (keys := self.judged(region)) else None

    def other_scopes(self, region: str | None, allowance: float) -> Iterator[Scope]:
        return (self.scope([key]) for key in self.others(self.judged(region), allowance))

    def scope(self, keys: list[str]) -> Scope:
        spans, time_map = self.spans_of(keys), self.projection.time_map
        projected, cuts = time_map.spans(spans), np.concatenate((spans.start, spans.stop))
        return Scope("+".join(keys), lambda times: projected.accumulate(time_map(times)), cuts)

    def others(self, judged: list[str], allowance: float) -> Iterator[str]:
        """Gives the longest regions that are not judged, for as long as `allowance` seconds last."""
        deadline = now() + allowance
        longest = sorted(self.extents, key=lambda key: -self.extents[key].spans.seconds)
        return (key for key in longest[:REPLAYED_REGIONS] if [key] != judged and now() < deadline)

    def breakdown(self, region: str | None, workers: int, clock: Clock | None = None) -> TimeBreakdown | None:
        """Says where the workers' time went in the judged region, as far as it was logged.

        `clock` gives the region's seconds by each time of the run, if they are not those of a timed run.
        """
        trace = self.trace
        if not trace.threads or not (keys := self.judged(region)):
            return None
        logged = self.spans_of(keys).until(math.inf if trace.cut is None else trace.cut)
        whole, end = clock or self.scope(keys).weighted, float(logged.stop[-1])

        def clock_of_log(times: Floats) -> Floats:
            return whole(np.minimum(times, end))

        if not (found := self._accounted(logged, clock_of_log, workers)):
            return None
        readings = [*found.readings, *sleeping_losses(trace, clock_of_log, workers, found.seconds)]
        readings += self._late_at_the_mark(clock_of_log, found.seconds, workers)
        return replace(found, readings=[loss for loss in readings if loss.share >= SMALLEST_SHARE])

    def _late_at_the_mark(self, clock: Clock, seconds: float, workers: int) -> list[Loss]:
        """Gives the time from when each thread reaches the first mark until the last one does."""
        trace, regions = self.trace, self.trace.of(Kind.REGION)
        regions = regions[clock(trace.stop[regions]) > 0]
        if not len(regions):
            return []
        first = regions[trace.start[regions].argmin()]
        entries = [
            own[0]
            for own in trace.by_thread(regions[trace.place_of(regions) == trace.place_of(np.array([first]))])
            if len(own)
        ]
        reached = clock(trace.start[entries])
        if reached.min() > SMALLEST_SHARE * seconds:  # What is judged has begun before, and holds that work.
            return []
        share = float((reached.max() - reached).sum() / (workers * max(seconds, TINY)))
        return [Loss(LATE_AT_THE_MARK, share, trace.location(first), count=1, grain=float(np.ptp(reached)))]

    def _accounted(self, logged: Spans, clock: Clock, workers: int) -> TimeBreakdown | None:
        trace, seconds = self.trace, float(clock(logged.stop[-1:])[0])
        events, windows = trace.of(*CALLS), None
        if len(events) > self.most_events:
            windows = choose_windows(trace.start[events], len(trace.threads), self.most_events, logged, clock)
            events = calls_around(trace, windows.measured if windows else logged)
        activity = find_activity(trace, events)
        pieces = measured_pieces(activity)
        pieces = pieces.moved(clock(pieces.start), clock(pieces.stop))
        return account(trace, activity, pieces, find_partners(trace), workers, seconds, windows)

    def judged(self, region: str | None) -> list[str]:
        return keys_for(region or (MARKED if MARKED in self.extents else PROGRAM), list(self.extents))

    def spans_of(self, keys: list[str]) -> Spans:
        parts = [self.extents[key].spans for key in keys]
        start, stop = (
            np.concatenate([own.start for own in parts]),
            np.concatenate([own.stop for own in parts]),
        )
        return Spans.covering(start, stop)
