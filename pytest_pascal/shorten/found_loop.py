"""A run that was ended in its main loop: stretches its window until it takes the time of the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model import LOOP, MARKED, PROGRAM, Cut, Loop, LoopKind, Point, Segment
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.shorten.survey import loop_end
from pytest_pascal.trace.arrays import TINY, Floats, group_sum
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.progress import Progress
from pytest_pascal.trace.spans import Spans, TimeMap

FOUND = -1  # its id: those of marks are not negative
AS_IN_THE_SURVEY = 2  # a segment with up to this many times its share there is the same work
OFF_PATH = 0.25  # relative; a solver's inner iterations vary less with the order of a sum


@dataclass(frozen=True)
class Stretched:
    time_map: TimeMap
    serial: Mapping[str, float]  # seconds to add to each region
    parallel_after: float
    window: float


def weights_of(cut: Cut, points: Sequence[Point], seconds: Floats) -> tuple[Floats, float]:
    """Gives the weight of each point's segments, and the seconds of those that scale.

    A segment that matters here and did not in the survey gets the weight of the whole window."""
    usual = sum(segment.share * segment.weight for segment in cut.segments.values())
    segments = [cut.segments.get(point, Segment(0.0, usual, False)) for point in points]
    share, own = np.array([(segment.share, segment.weight) for segment in segments]).T
    trust = np.minimum(AS_IN_THE_SURVEY * share * seconds.sum() / np.maximum(seconds, TINY), 1)
    scales = 1 - trust * [segment.serial for segment in segments]
    return usual + (own - usual) * trust + cut.parallel_in_loop * scales, float(seconds @ scales)


def _for_whole_chunks(cut: Cut, progress: Progress) -> float:
    """Scales the weights to the window that ran, which begins and ends only where a chunk does."""
    last, passed = cut.loop.first + cut.loop.steps, float(progress.totals.count[-1, progress.pace])
    if passed <= progress.before_window or last <= cut.end or cut.loop.pace.kind.is_item:
        return 1.0
    planned = (last - cut.end) / (cut.end - cut.begin)
    return max(last - passed, 0) / (passed - progress.before_window) / planned


def end_at_the_cut(trace: Trace, cut: Cut, progress: Progress) -> Stretched | None:
    """Notes the loop's extent in the trace, and ends that where the run was ended. None if it ran whole."""
    pace, totals = progress.pace, progress.totals
    if progress.first is None:
        return None
    if progress.begin is None or progress.end is None:
        last, passages = totals.last[-1, pace], totals.count[-1, pace]
        trace.main_loop = progress.first, loop_end(cut.loop, progress.first, last, passages, trace.end)
        return None
    trace.main_loop, trace.end = (progress.first, progress.end), progress.end
    spans = Spans(progress.start, np.append(progress.start[1:], progress.end))
    seconds = group_sum(progress.point, spans.lengths, len(progress.points))
    weights, scalable = weights_of(cut, progress.points, seconds)
    weights *= _for_whole_chunks(cut, progress)
    trace.time_map = TimeMap().then(spans, spans.lengths * weights[progress.point])
    if (ran := float(totals.count[-1, pace]) - progress.before_window) > 0 and not cut.thinning:
        trace.later_steps = progress.begin, (cut.loop.first + cut.loop.steps - progress.before_window) / ran
    serial = {LOOP: cut.serial_in_loop, PROGRAM: cut.serial_in_loop + cut.serial_after}
    return Stretched(trace.time_map, serial, cut.parallel_after * scalable, spans.seconds)


def with_the_rest(run: AnyRun, cut: Cut, stretched: Stretched) -> AnyRun:
    """Adds what only the survey saw, and the loop's record."""
    added = {key: seconds - run.observed[key] for key, seconds in run.times.items() if key != MARKED}
    times = {key: seconds + stretched.serial.get(key, 0.0) for key, seconds in run.times.items()}
    times[PROGRAM] += stretched.parallel_after
    ran, main = cut.end - cut.loop.first, cut.loop
    loop = Loop(
        *(FOUND, LoopKind.FOUND, main.location, main.steps, main.steps, ran, 1, run.cell.workers),
        seconds=run.observed[LOOP],
        index=[cut.begin - main.first],
        cost=[stretched.window / (cut.end - cut.begin)],
        truncated=True,
        overlap={key: seconds for key, seconds in added.items() if seconds > 0},
        level=cut.level,
        level_error=cut.level_error,
        unseen=cut.unseen,
        serial=stretched.serial,
        by_own_survey=cut.is_own,
    )
    return replace(run, times=times, loops=[loop], ended_early=False)


def left_the_path(cut: Cut, progress: Progress | None) -> bool:
    """Says whether the points that took the survey's time were passed about as often, up to the cut."""
    if not progress or progress.end is None:
        return True
    counts = dict(zip(progress.points, progress.totals.count[-1], strict=True))
    # The survey's counts at the cut are known to within a step.
    slack = OFF_PATH + 1 / (cut.end - cut.loop.first)
    off = [abs(counts.get(point, 0) - known) > slack * known + 1 for point, known in cut.counts.items()]
    shares = [cut.segments[point].share if point in cut.segments else 0.0 for point in cut.counts]
    return float(np.dot(off, shares)) > OFF_PATH
