"""Structural efficiency: the replay of a run, with the work of its skipped iterations put back.

Costs come from one run in which all threads took turns on one CPU, less the time that each waited
for it. So they share one speed, which cancels, and they show no contention for memory: the result is
an upper bound.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pytest_pascal.bound.dependencies import find_dependencies
from pytest_pascal.bound.full_log import logged_part
from pytest_pascal.bound.simulation import Replayed, Script
from pytest_pascal.bound.stalls import doubtful_share, on_cpu_seconds, without_interruptions
from pytest_pascal.model import TimeBreakdown
from pytest_pascal.shorten.kinds.events import Costs, MarkedLoop
from pytest_pascal.shorten.projection import Projection
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.trace.accounting import account
from pytest_pascal.trace.activity import CALLS, HANDED_OUT, Activity, find_activity
from pytest_pascal.trace.arrays import TINY, Bools, Floats, Ints, group_rows, group_sum, groups
from pytest_pascal.trace.concurrency import most_overlapping
from pytest_pascal.trace.events import Kind, Trace, among
from pytest_pascal.trace.messages import find_partners
from pytest_pascal.trace.spans import Spans, TimeMap
from pytest_pascal.trace.timeline import DECIMALS
from pytest_pascal.trace.views import Chunks, Teams
from pytest_pascal.trace.windows import choose_windows

CHUNKS_PER_PICK = 2  # with more, most chunks were empty, so each pick had a chunk of its own


@dataclass(frozen=True)
class ReplayedEvents:
    bounds: dict[str, tuple[float, float]]  # by region: the value, and the most that it could be
    shares: dict[str, list[float]]  # by construct: the work by thread number
    breakdown: TimeBreakdown | None  # of the judged region
    work: float  # seconds, in the judged region
    span: float
    at_once: int


def replay_events(
    summary: RunSummary, region: str | None, workers: int, allowance: float = math.inf
) -> ReplayedEvents | None:
    """Replays the judged region, and then the longest others for `allowance` seconds.

    Gives None if the judged region has no bound."""
    trace = summary.trace
    if not trace.threads or not (judged := summary.judged(region)):
        return None
    scope, part = summary.spans_of(judged), None
    seconds = sum(summary.extents[key].seconds(TimeMap()) for key in judged)
    if trace.cut is not None and not (part := logged_part(trace, scope, seconds)):
        return None
    replayer = Replayer(trace, summary.projection, part.until if part else math.inf)
    work = replayer.work(scope)
    replayed = replayer.script.replay(work)
    if not replayed or (part and not part.supports(replayed.span, float(work.sum()))):
        return None
    bounds = {"+".join(judged): replayer.bound(work, replayed.span, workers)}
    # Nothing shows that the logged parts of other regions are like their rest.
    for key in () if part else summary.others(judged, allowance):
        own = replayer.work(summary.extents[key].spans)
        if span := replayer.script.span(own):
            bounds[key] = replayer.bound(own, span, workers)
    whole = seconds / part.seconds if part else 1.0
    breakdown = replayer.breakdown(replayed, workers, summary.most_events)
    pieces = replayed.pieces
    working = replayer.activity.busy[pieces.row] & ~pieces.at_lock
    at_once = most_overlapping(pieces.start[working], pieces.stop[working])
    return ReplayedEvents(
        bounds, replayer.shares(work), breakdown, float(work.sum()) * whole, replayed.span * whole, at_once
    )


class Replayer:
    """Replays any region of one run, up to the time `until`."""

    def __init__(self, trace: Trace, projection: Projection, until: float) -> None:
        self.trace, self.until = trace, until
        shared = [(loop, costs) for loop, costs in projection.loops if loop.shared_out]
        wanted = among(trace.kind, trace.kinds.intersection((*CALLS, Kind.PROGRAM)))
        for loop, _ in shared:
            wanted[loop.events] = True
        self.events = np.flatnonzero(wanted & (trace.start < until))
        self.activity = activity = find_activity(trace, self.events)
        self.partners = find_partners(trace)
        parts = _parts(trace, [loop for loop, _ in shared])
        self.script = Script(trace, activity, find_dependencies(trace, self.partners), parts)

        on_cpu = without_interruptions(trace, activity, on_cpu_seconds(trace, activity))
        self._doubtful = doubtful_share(activity, on_cpu)
        running = np.clip(on_cpu / np.maximum(activity.until - activity.time, TINY), 0, 1)
        working = activity.busy & ~_in_mpi_init(trace, activity)
        self._work_per_second = running * working * self._growth(shared)
        self._time_map = _uniform_time_map(
            trace.time_map, [pair for pair in projection.loops if not pair[0].shared_out]
        )
        self._times = self._time_map(activity.time)

    def _growth(self, shared: list[tuple[MarkedLoop, Costs]]) -> Floats | float:
        """Gives the factor for each row by which the iterations around it grow, each by its own weight."""
        if not shared:
            return 1.0
        growth = np.zeros(len(self.trace.site) + 1)  # the last is for rows without an event
        for loop, costs in shared:
            growth[loop.events] = np.log1p(costs.skipped_time / np.maximum(costs.own, TINY))
        return np.exp(np.cumsum(np.where(self.activity.opens, 1, -1) * growth[self.activity.event]))

    def work(self, scope: Spans) -> Floats:
        """Gives the seconds of work within `scope` in each row of the activity."""
        inside = self._time_map.spans(scope.until(self.until)).accumulate(self._times)
        return np.diff(inside, append=0) * self._work_per_second  # a thread's last row has no work

    def bound(self, work: Floats, span: float, workers: int) -> tuple[float, float]:
        """Gives the efficiency of a replay, and the most that it could be if doubtful work were spread
        evenly."""
        each, kindest = float(work.sum()) / workers, span
        if self._doubtful is not None and (doubtful := work * self._doubtful).any():
            kindest = self.script.span(work - doubtful) or 0.0
        value = min(each / span, 1.0)
        return value, max(each / max(kindest, each), value)

    def breakdown(self, replayed: Replayed, workers: int, most_events: int) -> TimeBreakdown | None:
        pieces, whole, edges = replayed.pieces, Spans.between(0.0, replayed.span), 2 * most_events
        windows = choose_windows(pieces.start, len(self.trace.threads), edges, whole, TimeMap())
        return account(self.trace, self.activity, pieces, self.partners, workers, replayed.span, windows)

    def shares(self, work: Floats) -> dict[str, list[float]]:
        """Gives each parallel construct's work by thread number: under a static schedule, its cost
        profile."""
        trace, rows = self.trace, np.flatnonzero(self.activity.inner_kind == Kind.TEAM_WORK)
        events = self.activity.inner[rows]
        number = Teams(trace, events).thread_number
        return {
            trace.location(events[own[0]]): group_sum(number[own], work[rows[own]]).round(DECIMALS).tolist()
            for own in group_rows(groups(trace.place_of(events)))
        }


def _in_mpi_init(trace: Trace, activity: Activity) -> Bools:
    """Marks a rank's rows before its program begins. The first to leave MPI_Init starts the time for all."""
    begins = np.full(len(trace.threads), -math.inf)
    programs = trace.of(Kind.PROGRAM)
    ranks = programs[[trace.threads[thread].rank >= 0 for thread in trace.thread[programs]]]
    begins[trace.thread[ranks]] = trace.start[ranks]
    return np.asarray(activity.time < begins[activity.thread])


def _parts(trace: Trace, loops: list[MarkedLoop]) -> Ints:
    """Gives, for each event, as how many equal parts it is shared out; 0 to leave it as it is.

    A sampled iteration that was a chunk of its own stands for several chunks, not one long one."""
    parts = np.zeros(len(trace.site), np.int32)
    for loop in loops:
        if loop.self_scheduled:
            chunks = loop.during(trace.of(*HANDED_OUT))
            one_each = not len(chunks) or Chunks(trace, chunks).count.sum() > CHUNKS_PER_PICK * len(
                loop.events
            )
            parts[chunks if len(chunks) else loop.events] = (
                round(float(loop.weight.mean())) if one_each else 1
            )
    return parts


def _uniform_time_map(time_map: TimeMap, loops: list[tuple[MarkedLoop, Costs]]) -> TimeMap:
    """Slows the whole program's clock during each loop, by the loop's average weight."""
    for loop, costs in loops:
        if costs.skipped_time.any():
            cover = time_map.spans(loop.entries)
            time_map = time_map.then(cover, cover.lengths * costs.skipped_time.sum() / costs.own.sum())
    return time_map
