"""Whether the part of a run before its event log filled up can stand for the whole.

The sites' totals go on counting, so they tell whether the rest made the same calls, on the same threads,
at about the same cost. Only a long series of parallel regions can pass: within one region, threads that
take turns on a CPU look alike until the first of them runs out of work.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.activity import CALLS, HANDED_OUT
from pytest_pascal.trace.arrays import TINY, Floats, Ints, group_sum, groups
from pytest_pascal.trace.events import Kind, Trace, among
from pytest_pascal.trace.spans import Spans

FEWEST_REGIONS = 100  # logged whole, so that no single one decides the bound
INSIDE = 0.99  # of the regions' time must lie in what is judged, since the totals cover all of them
MOST_MOVED = 0.1  # the share of calls, or of time, that may fall on other sites in the rest
MOST_SLOWED = 2.0  # a region's mean length may change as much as a shared CPU's speed does
MOST_SERIAL_CHANGE = 0.1  # of the span; the bound is off by no larger a share for this reason


@dataclass(frozen=True)
class LoggedPart:
    until: float  # the end of the last parallel region that was logged whole
    seconds: float  # of the judged region, until then
    unexplained: float  # serial seconds that it would have more or fewer, if it were like the whole

    def supports(self, span: float, work: float) -> bool:
        """Says whether a replay of this part, with this span and work, is one of the whole in miniature."""
        scale = max(work / self.seconds, 1.0)  # a cut loop's work has been projected
        return self.unexplained * scale <= MOST_SERIAL_CHANGE * span


def _moved(logged: Floats, total: Floats) -> float:
    """Gives the share of the rest that would have to move to other rows, for it to be spread like the log."""
    rest = np.maximum(total - logged, 0)
    return float(np.abs(logged / max(logged.sum(), TINY) - rest / max(rest.sum(), TINY)).sum() / 2)


def _same_mix(trace: Trace, events: Ints) -> bool:
    """Says whether the calls after `events` are spread over places and threads as those are."""
    sites, size = trace.sites, len(trace.sites)
    kind = np.array([site.kind for site in sites])
    thread = np.array([site.thread for site in sites])
    place = np.unique([site.location for site in sites], return_inverse=True)[1]
    counts = (
        group_sum(trace.site[events], np.ones(len(events)), size),
        np.array([s.count for s in sites], float),
    )
    seconds = (
        group_sum(trace.site[events], trace.seconds_of(events), size),
        np.array([s.seconds for s in sites]),
    )
    comparisons = (
        (counts, groups(kind, place), CALLS),
        (seconds, place, (Kind.PARALLEL,)),
        (seconds, groups(place, thread), (Kind.TEAM_WORK,)),
        (seconds, groups(kind, place), (Kind.TEAM_WORK, *HANDED_OUT, Kind.LOCK_HOLD)),
    )
    return all(
        _moved(*(group_sum(group, column * among(kind, kinds)) for column in columns)) <= MOST_MOVED
        for columns, group, kinds in comparisons
    )


def logged_part(trace: Trace, scope: Spans, seconds: float) -> LoggedPart | None:
    """Gives the logged part, if it is like the rest.

    `scope` is the judged region as logged; in all it lasted `seconds`."""
    assert trace.cut is not None
    sites = [site for site in trace.sites if site.kind == Kind.PARALLEL]
    regions = trace.of(Kind.PARALLEL)
    regions = regions[trace.stop[regions] <= trace.cut]
    if len(regions) < FEWEST_REGIONS or len({site.thread for site in sites}) > 1:
        return None
    parallel = Spans(trace.start[regions], trace.stop[regions])
    nested = (parallel.start[1:] < parallel.stop[:-1]).any()
    if nested or scope.overlap(parallel) < INSIDE * parallel.seconds:
        return None
    count, total = sum(site.count for site in sites), sum(site.seconds for site in sites)
    if count <= len(regions) or not parallel.seconds:  # the log filled up in the last region, or after it
        return None
    slowed = (total - parallel.seconds) / (count - len(regions)) / (parallel.seconds / len(regions))
    until, calls = float(parallel.stop[-1]), trace.of(*CALLS)
    if not 1 / MOST_SLOWED <= slowed <= MOST_SLOWED or not _same_mix(
        trace, calls[trace.stop[calls] <= until]
    ):
        return None
    logged = scope.until(until).seconds
    return LoggedPart(until, logged, abs(seconds * parallel.seconds / total - logged))
