"""Boils one trace down to the few figures that are kept of a run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_pascal.clock import now
from pytest_pascal.extrapolation.bounds import Replayer
from pytest_pascal.extrapolation.loop_summary import summarise
from pytest_pascal.extrapolation.projection import project
from pytest_pascal.model import MARKED, PROGRAM, Hotspot, Loop, Region, TimeBreakdown, keys_for
from pytest_pascal.model.profile import Profile
from pytest_pascal.trace.accounting import account
from pytest_pascal.trace.activity import CALLS, find_activity, measured_pieces
from pytest_pascal.trace.arrays import Floats
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.full_log import logged_part
from pytest_pascal.trace.hotspots import find_hotspots, place_samples
from pytest_pascal.trace.messages import find_partners
from pytest_pascal.trace.profile import find_profile, python_lines
from pytest_pascal.trace.regions import find_extents
from pytest_pascal.trace.replay import Replayed
from pytest_pascal.trace.slow_motion import Clock
from pytest_pascal.trace.spans import Spans, TimeMap
from pytest_pascal.trace.windows import calls_around, choose_windows

EVENTS_PER_SECOND = 60_000  # of the run. A breakdown takes 1 to 2 us for each, so about a tenth of the run
FEWEST_EVENTS = 12_000  # what a run of 0.2 s gets: over 100 windows, for shares within about 0.02
PIECES_PER_EVENT = 2  # one for each edge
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
class Sampled:
    """The fields of a Run that stack samples give."""

    hotspots: list[Hotspot]
    profile: Profile | None
    python_lines: dict[str, str]


@dataclass(frozen=True)
class Breakdown:
    breakdown: TimeBreakdown
    events: int  # calls that it was made from
    partial: bool  # made from windows that stand for the rest


@dataclass(frozen=True)
class Bounds:
    bounds: dict[str, tuple[float, float]]  # by region: value and ceiling
    shares: dict[str, list[float]]  # by construct: work by thread number
    breakdown: Breakdown | None  # of the judged region's replay
    events: int  # that were replayed
    partial: bool  # the log filled up, and the part before stands for the rest
    work: float  # seconds, in the judged region
    span: float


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
        self._projection = project(trace)
        self._extents = find_extents(trace, gaps)

    @property
    def regions(self) -> dict[str, Region]:
        return {key: extent.region for key, extent in self._extents.items() if extent.region}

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
        """Region times and marked loops, from all events and the sites' totals."""
        time_map, extents = self._projection.time_map, self._extents
        projected = {key: time_map.spans(extent.spans) for key, extent in extents.items()}
        loops = []
        for loop, costs in self._projection.loops:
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

    def sampled(self, region: str | None, workers: int) -> Sampled:
        """What a profile run's stack samples show."""
        trace, time_map = self.trace, self._projection.time_map
        if not (placed := place_samples(trace, workers, self.most_events)) or not (
            keys := self._judged(region)
        ):
            return Sampled([], None, {})
        scope = time_map.spans(self._scope(keys))
        profile = find_profile(trace, placed, lambda times: scope.accumulate(time_map(times)))
        return Sampled(find_hotspots(trace, placed, workers), profile, python_lines(trace))

    def judged_scope(self, region: str | None) -> Scope | None:
        return self._weights(keys) if (keys := self._judged(region)) else None

    def other_scopes(self, region: str | None, allowance: float) -> Iterator[Scope]:
        return (self._weights([key]) for key in self._others(self._judged(region), allowance))

    def _weights(self, keys: list[str]) -> Scope:
        spans, time_map = self._scope(keys), self._projection.time_map
        projected, cuts = time_map.spans(spans), np.concatenate((spans.start, spans.stop))
        return Scope("+".join(keys), lambda times: projected.accumulate(time_map(times)), cuts)

    def _others(self, judged: list[str], allowance: float) -> Iterator[str]:
        """The longest regions that are not judged, for as long as `allowance` seconds last."""
        deadline = now() + allowance
        longest = sorted(self._extents, key=lambda key: -self._extents[key].spans.seconds)
        return (key for key in longest[:REPLAYED_REGIONS] if [key] != judged and now() < deadline)

    def breakdown(self, region: str | None, workers: int, clock: Clock | None = None) -> Breakdown | None:
        """Where the workers' time went in the judged region, as far as it was logged.

        `clock` gives the region's seconds by each time of the run, if they are not those of a timed run.
        """
        trace = self.trace
        if not trace.threads or not (keys := self._judged(region)):
            return None
        logged = self._scope(keys).until(math.inf if trace.cut is None else trace.cut)
        whole, end = clock or self._weights(keys).weighted, float(logged.stop[-1])

        def clock_of_log(times: Floats) -> Floats:
            return whole(np.minimum(times, end))

        return self._accounted(logged, clock_of_log, workers)

    def _accounted(self, logged: Spans, clock: Clock, workers: int) -> Breakdown | None:
        trace, seconds = self.trace, float(clock(logged.stop[-1:])[0])
        events, windows = trace.of(*CALLS), None
        if len(events) > self.most_events:
            windows = choose_windows(trace.start[events], len(trace.threads), self.most_events, logged, clock)
            events = calls_around(trace, windows.measured if windows else logged)
        activity = find_activity(trace, events)
        pieces = measured_pieces(activity)
        pieces = pieces.moved(clock(pieces.start), clock(pieces.stop))
        found = account(trace, activity, pieces, find_partners(trace), workers, seconds, windows)
        return Breakdown(found, len(events), windows is not None) if found else None

    def bounds(self, region: str | None, workers: int, allowance: float = math.inf) -> Bounds | None:
        """Replays the judged region of a replay run, and then the longest others for `allowance` seconds.

        None if the judged region has no bound.
        """
        trace = self.trace
        if not trace.threads or not (judged := self._judged(region)):
            return None
        scope, part = self._scope(judged), None
        if trace.cut is not None:
            seconds = sum(self._extents[key].seconds(TimeMap()) for key in judged)
            if not (part := logged_part(trace, scope, seconds)):
                return None
        replayer = Replayer(trace, self._projection, part.until if part else math.inf)
        work = replayer.work(scope)
        replayed = replayer.script.replay(work)
        if not replayed or (part and not part.supports(replayed.span, float(work.sum()))):
            return None
        bounds = {"+".join(judged): replayer.bound(work, replayed.span, workers)}
        if not part:  # else nothing shows that the other regions' logged parts are like their rest
            bounds |= self._other_bounds(replayer, judged, workers, allowance)
        breakdown = self._replayed_breakdown(replayer, replayed, workers)
        shares, events = replayer.shares(work), len(replayer.events)
        whole = seconds / part.seconds if part else 1.0
        return Bounds(
            bounds, shares, breakdown, events, bool(part), float(work.sum()) * whole, replayed.span * whole
        )

    def _other_bounds(
        self, replayer: Replayer, judged: list[str], workers: int, allowance: float
    ) -> dict[str, tuple[float, float]]:
        found = {}
        for key in self._others(judged, allowance):
            work = replayer.work(self._extents[key].spans)
            if span := replayer.script.span(work):
                found[key] = replayer.bound(work, span, workers)
        return found

    def _replayed_breakdown(self, replayer: Replayer, replayed: Replayed, workers: int) -> Breakdown | None:
        trace, pieces, span = self.trace, replayed.pieces, replayed.span
        most, whole = PIECES_PER_EVENT * self.most_events, Spans.between(0.0, span)
        windows = choose_windows(pieces.start, len(trace.threads), most, whole, TimeMap())
        found = account(trace, replayer.activity, pieces, replayer.partners, workers, span, windows)
        events = min(len(replayer.events), self.most_events) if windows else len(replayer.events)
        return Breakdown(found, events, windows is not None) if found else None

    def _judged(self, region: str | None) -> list[str]:
        return keys_for(region or (MARKED if MARKED in self._extents else PROGRAM), list(self._extents))

    def _scope(self, keys: list[str]) -> Spans:
        parts = [self._extents[key].spans for key in keys]
        start, stop = (
            np.concatenate([own.start for own in parts]),
            np.concatenate([own.stop for own in parts]),
        )
        return Spans.covering(start, stop)
