"""Boils one trace down to the few figures that are kept of a run."""

from __future__ import annotations

import numpy as np

from pytest_pascal.extrapolation.loop_summary import summarise
from pytest_pascal.extrapolation.projection import project
from pytest_pascal.model import MARKED, PROGRAM, Region, Run, keys_for
from pytest_pascal.trace import replay
from pytest_pascal.trace.accounting import account
from pytest_pascal.trace.activity import Activity, Pieces, find_activity
from pytest_pascal.trace.dependencies import find_dependencies
from pytest_pascal.trace.events import Floats, Ints, Kind, Trace, group_sum
from pytest_pascal.trace.messages import find_partners
from pytest_pascal.trace.regions import find_extents
from pytest_pascal.trace.spans import Spans, TimeMap

REPLAYED_REGIONS = 12
REPLAYED_ROWS = 600_000


class RunSummary:
    def __init__(self, trace: Trace, gaps: bool = False) -> None:
        self.trace = trace
        self.projection = project(trace)
        self.extents = find_extents(trace, gaps)

    @property
    def regions(self) -> dict[str, Region]:
        return {key: extent.region for key, extent in self.extents.items() if extent.region}

    def add_times(self, run: Run) -> None:
        time_map = self.projection.time_map
        run.ended_early, run.cut = self.trace.ended_early, self.trace.cut is not None
        projected = {key: time_map.spans(extent.spans) for key, extent in self.extents.items()}
        for key, extent in self.extents.items():
            run.times[key] = extent.seconds(time_map)
            run.offsets[key] = float(projected[key].start[0] - projected[PROGRAM].start[0])
            if time_map.stages:
                run.observed[key] = extent.seconds(TimeMap())
        for loop, debt in self.projection.loops:
            summary = summarise(loop, debt)
            if summary.truncated:
                cover = time_map.spans(Spans.covering(*loop.reach(self.trace.start, self.trace.stop)))
                summary.overlap = {
                    key: seconds for key, spans in projected.items() if (seconds := cover.overlap(spans))
                }
            run.loops.append(summary)

    def _judged(self, region: str | None) -> list[str]:
        return keys_for(region or (MARKED if MARKED in self.extents else PROGRAM), list(self.extents))

    def _scope(self, keys: list[str]) -> Spans:
        parts = [self.extents[key].spans for key in keys]
        stop = np.concatenate([spans.stop for spans in parts])
        start = np.concatenate([spans.start for spans in parts])
        cut = np.inf if self.trace.cut is None else self.trace.cut
        return Spans.covering(np.minimum(start, cut), np.minimum(stop, cut))

    def add_account(self, run: Run, region: str | None) -> None:
        if not self.trace.lanes or not (keys := self._judged(region)):
            return
        time_map = self.projection.time_map
        activity, scope = find_activity(self.trace), time_map.spans(self._scope(keys))
        rows = np.flatnonzero(activity.busy | (activity.inner >= 0)).astype(np.int32)
        start, stop = (
            scope.accumulate(time_map(activity.time[rows])),
            scope.accumulate(time_map(activity.until[rows])),
        )
        kept = stop > start
        pieces = Pieces(rows[kept], activity.lane[rows[kept]], start[kept], stop[kept])
        del rows, start, stop
        if len(pieces.row):
            run.account = account(
                self.trace, activity, pieces, find_partners(self.trace), run.cell.workers, scope.seconds
            )

    def add_structure(self, run: Run, region: str | None) -> None:
        trace = self.trace
        if not trace.lanes or trace.cut is not None or not (judged := self._judged(region)):
            return
        shared = [
            (loop, debt)
            for loop, debt in self.projection.loops
            if loop.kind == Kind.SAMPLE and loop.lanes > 1
        ]
        activity = find_activity(
            trace, np.concatenate([loop.events for loop, _ in shared]) if shared else None
        )
        running, stalled = replay.on_cpu_share(trace, activity)
        parts = np.zeros(len(trace.site), np.int64)
        for loop, debt in shared:
            # Each thread's iterations grow by their own weight, between the edges that they add.
            growth = np.zeros(len(trace.site) + 1)
            growth[loop.events] = np.log1p(debt.owed / np.maximum(debt.cost, 1e-15))
            running = running * np.exp(np.cumsum(np.where(activity.opens, 1, -1) * growth[activity.event]))
            if loop.self_scheduled:
                chunks = trace.of(Kind.CHUNK, Kind.TASK)
                during = loop.entries.accumulate(trace.stop[chunks]) > loop.entries.accumulate(
                    trace.start[chunks]
                )
                chunks = chunks[during]
                parts[chunks if len(chunks) else loop.events] = self._parts(chunks, loop.events, loop.weight)
        time_map = self._uniform_time_map([loop.id for loop, _ in shared])
        partners = find_partners(trace)
        script = replay.Script(trace, activity, find_dependencies(trace, partners), parts.tolist())
        longest = sorted(self.extents, key=lambda key: -self.extents[key].spans.seconds)
        others = longest[: min(REPLAYED_REGIONS, REPLAYED_ROWS // len(activity.time))]
        for keys in [judged, *([key] for key in others if [key] != judged)]:
            scope = time_map.spans(self._scope(keys))
            work = (
                (scope.accumulate(time_map(activity.until)) - scope.accumulate(time_map(activity.time)))
                * running
                * activity.busy
            )
            if not (ideal := replay.replay(script, work)):
                continue
            share = float(work.sum()) / run.cell.workers
            doubtful = replay.slack(trace, activity, stalled, work)
            kindest = replay.replay(script, work - doubtful) if doubtful.any() else ideal
            ceiling = share / max(kindest.span if kindest else 0.0, share)
            run.structure["+".join(keys)] = (min(share / ideal.span, 1.0), ceiling)
            if keys is judged:
                run.account = account(trace, activity, ideal.pieces, partners, run.cell.workers, ideal.span)
                run.shares = self._shares(activity, work)

    def _shares(self, activity: Activity, work: Floats) -> dict[str, list[float]]:
        """Under a static schedule, this is the loop's cost profile in as many parts as there are threads."""
        trace, rows = self.trace, np.flatnonzero(activity.inner_kind == Kind.TEAM_WORK)
        events = activity.inner[rows]
        shares = {}
        for place in {site.location for site in trace.sites if site.kind == Kind.TEAM_WORK}:
            here = np.array([site.location == place for site in trace.sites])[trace.site[events]]
            shares[place] = group_sum(trace.c[events[here]] >> 8, work[rows[here]]).round(7).tolist()
        return shares

    def _parts(self, chunks: Ints, events: Ints, weight: Floats) -> int:
        """A sampled iteration that was a chunk of its own stands for several chunks, not one long one."""
        one_each = not len(chunks) or self.trace.b[chunks].sum() > 2 * len(events)
        return round(float(weight.mean())) if one_each else 1

    def _uniform_time_map(self, left_alone: list[int]) -> TimeMap:
        """Steps and serial loops slow the whole program's clock by their average weight."""
        time_map = TimeMap()
        for loop, debt in self.projection.loops:
            if loop.id not in left_alone and debt.owed.any():
                first, last = loop.reach(self.trace.start, self.trace.stop)
                cover = time_map.spans(Spans.covering(first, last))
                time_map = time_map.then(cover, cover.lengths * debt.owed.sum() / debt.cost.sum())
        return time_map
