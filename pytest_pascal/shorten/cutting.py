"""Chooses where in its main loop a run ends, and what each part of its window then stands for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_pascal.model import Cut, MainLoop, Point, PointKind, Segment
from pytest_pascal.shorten.found_loop import weights_of
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.stats import deviation
from pytest_pascal.trace.arrays import TINY, Floats

SHARES = (0.025, 0.035, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6)  # beyond, too little is saved
SHORTEST_WINDOW = (
    0.15  # seconds, for rate="auto": many time slices, so that one lost to a neighbour is slight
)
FEWEST_RUN_STEPS, FEWEST_AUTOMATIC_STEPS = 2, 4  # one warms up; three more have a median
WARM_UP = 0.15  # of the steps that run; the first touch their memory and start their threads
MOST_NOISE = (
    2.3  # times the window's cost that noise can make a later step: a shared core falls to half speed
)
MOST_UNSEEN = 0.05  # of the whole may scale in a way that the window does not show
LEAST_SAVED = 0.2  # of the whole
COARSE = 0.1  # of a thread's share of a loop: a chunk this long decides when the loop ends
FEWEST_CHUNKS = 4  # that each thread runs before the cut: one warms up, as with steps
SAME_PACE = 0.03  # relative; stretches of one run agree no better
FINE_STRETCHES = 5  # in each stretch as long as the window, whose median then passes over heavy steps
MOST_STRETCHES = 40  # more would show no other phase
LEAST_LEVEL_ERROR, MOST_LEVEL_ERROR = 0.04, 0.2  # one run differs from the next by the first
MATTERS = 0.01  # of the time; a point with less says nothing of the path that a run takes


@dataclass(frozen=True)
class Demands:
    """What a kind of run asks of its cut."""

    share: float | None  # of the loop's steps; None for as few as will do
    workers: int
    most_points: float  # that it may pass
    most_unseen: float = MOST_UNSEEN
    loop_only: bool = False  # what follows the loop is not judged
    brief: bool = False  # it need not run the whole share, where fewer steps will do


def choose_cut(survey: Survey, loop: MainLoop, demands: Demands) -> Cut | str:
    """Gives the earliest cut that stands for the rest, or else says why there is none."""
    start, stop = survey.extent(loop)
    if why := why_chunks_matter(survey, loop, demands.workers):
        return why
    if not survey.complete:  # all that it saw is the window, and there is no rest to speak of
        steps = max(
            math.floor(min(1, demands.most_points / survey.passages(start, stop)) * (loop.steps - 2)), 2
        )
        return _cut_at(survey, loop, loop.first + math.ceil(WARM_UP * steps), loop.first + steps, True)
    long_enough = _long_enough(stop - start)
    wanted = min(demands.share or long_enough, long_enough if demands.brief else 1)
    least = min(wanted, demands.most_points / survey.passages(start, stop))
    fewest = FEWEST_RUN_STEPS if demands.share else FEWEST_AUTOMATIC_STEPS
    chunk = survey.longest[survey.points.index(loop.pace)] / ((stop - start) * survey.workers)  # of the loop
    fewest = max(fewest, math.ceil(FEWEST_CHUNKS * demands.workers * chunk * loop.steps))
    why = "too little of the time would be saved"
    for share in _shares_from(least):
        steps = max(math.ceil(share * loop.steps), fewest)
        end = loop.first + steps
        left = survey.end - survey.passed(survey.points.index(loop.pace), np.array([end]))[0]
        if steps >= loop.steps or left < min(LEAST_SAVED, (1 - least) / 2) * (survey.end - survey.begin):
            break
        cut = _cut_at(survey, loop, loop.first + math.ceil(WARM_UP * steps), end, demands.loop_only)
        if cut.unseen <= demands.most_unseen:
            return cut
        why = f"its first steps do not stand for {cut.unseen:.0%} of the time"
    return why


def _shares_from(least: float) -> Iterator[float]:
    """Lists the shares to try.

    A replay of a long loop starts far below the usual shares, and may only lack a periodic step."""
    while 0 < least < SHARES[0] / 2:
        yield least
        least *= 2
    yield from (least, *(share for share in SHARES if share > least))


def why_chunks_matter(survey: Survey, loop: MainLoop, workers: int) -> str | None:
    """Says why a loop's chunks keep it whole.

    A run that ends in the middle of a loop shows its steady state, and not how raggedly it ends."""
    if loop.pace.kind is not PointKind.ITERATIONS:
        return None
    pace, (start, stop) = survey.points.index(loop.pace), survey.extent(loop)
    if survey.shrinking[pace]:
        return (
            "one thread would get its whole loop as a single chunk, as under a guided schedule or LLVM's "
            f"OpenMP runtime. A mark in the loop at {loop.location} would help"
        )
    if survey.longest[pace] > COARSE * (stop - start) * survey.workers / workers:
        return "single chunks are long enough to decide when the loop ends"
    return None


def _cut_at(survey: Survey, loop: MainLoop, begin: int, end: int, loop_only: bool) -> Cut:
    opens, closes = survey.passed(survey.points.index(loop.pace), np.array([begin, end]))
    start, stop = survey.extent(loop)
    window, rest = survey.seconds(opens, closes), survey.seconds(closes, max(stop, closes))
    flat = (loop.first + loop.steps - end) / (end - begin)
    stood_for = np.minimum(rest, MOST_NOISE * flat * window)
    correction, level_error = _pace_of_the_machine(survey, loop, begin, end)
    weights = stood_for / np.maximum(window, TINY) * correction

    serial, excess = survey.serial, rest - stood_for
    after = wind_down(survey, stop, window)
    unseen = float(excess[~serial].sum()) + survey.unlike_seconds(opens, closes, stop)
    unseen += 0.0 if loop_only else after.unseen
    scalable = max(float(window[~serial].sum()), TINY)
    level = max(float(weights @ window) / max(flat * float(window.sum()), TINY), TINY)
    return Cut(
        loop=loop,
        begin=begin,
        end=end,
        segments={
            point: Segment(float(window[number] / window.sum()), float(weights[number]), bool(serial[number]))
            for number, point in enumerate(survey.points)
            if window[number] > 0
        },
        counts=_telling_counts(survey, closes),
        serial_in_loop=float(excess[serial].sum()),
        serial_after=after.serial,
        parallel_in_loop=float(excess[~serial].sum()) / scalable,
        parallel_after=after.parallel / scalable,
        unseen=unseen / ((stop - start) if loop_only else (survey.end - survey.begin)),
        level=level,
        level_error=level_error or min(math.hypot(LEAST_LEVEL_ERROR, math.log(level) / 2), MOST_LEVEL_ERROR),
        stationary=bool(level_error),
        alone=survey.alone,
    )


def _telling_counts(survey: Survey, closes: float) -> dict[Point, float]:
    passed, seconds = survey.at(closes, survey.totals.count), survey.seconds(survey.begin, closes)
    return {
        point: float(passed[number])
        for number, point in enumerate(survey.points)
        if seconds[number] > MATTERS * seconds.sum() and point.kind is not PointKind.START
    }


def choose_window(survey: Survey, loop: MainLoop, share: float | None) -> tuple[int, int] | None:
    """Gives the passages at the two ends of a window, for counts that are each scaled by their own survey."""
    pace, (start, stop) = survey.points.index(loop.pace), survey.extent(loop)
    for part in _shares_from(share or _long_enough(stop - start)):
        moments = start + part * (stop - start) * np.array([WARM_UP, 1])
        begin, end = (math.ceil(survey.at(moment, survey.totals.count)[pace]) for moment in moments)
        begin = max(begin, loop.first + 1)
        if end >= loop.first + loop.steps - 1 or survey.end - moments[1] < LEAST_SAVED * survey.length:
            break
        if end - begin >= FEWEST_RUN_STEPS:
            return begin, end
    return None


def own_cut(survey: Survey, loop: MainLoop, begin: int, end: int) -> Cut | None:
    """Scales a window by what one survey saw after it, whatever that was. None if it would be too slight."""
    opens, closes = survey.passed(survey.points.index(loop.pace), np.array([begin, end]))
    stop, window = max(survey.extent(loop)[1], closes), closes - opens
    if window < SHARES[0] / 2 * (survey.end - closes) or survey.end - closes < LEAST_SAVED * survey.length:
        return None
    return Cut(
        loop=loop,
        begin=begin,
        end=end,
        segments={survey.points[0]: Segment(1.0, float((stop - closes) / window), False)},
        counts=_telling_counts(survey, closes),
        parallel_after=float((survey.end - stop) / window),
        level_error=2 * LEAST_LEVEL_ERROR,
        alone=survey.alone,
        is_own=True,
    )


def misfit(cut: Cut, survey: Survey) -> float:
    """Gives the logarithm of a survey's length over what the cut would have estimated from its first part."""
    opens, closes = survey.passed(survey.points.index(cut.loop.pace), np.array([cut.begin, cut.end]))
    window = survey.seconds(opens, closes)
    weights, scalable = weights_of(cut, survey.points, window)
    rest = float(weights @ window) + cut.serial_in_loop + cut.serial_after + cut.parallel_after * scalable
    return math.log(survey.length / max(closes - survey.begin + rest, TINY))


def _long_enough(seconds: float) -> float:
    return next((share for share in SHARES if share * seconds >= SHORTEST_WINDOW), SHARES[-3])


class WindDown(NamedTuple):
    """Seconds after the loop."""

    serial: float
    parallel: float
    unseen: float  # of those, whose scaling is a guess


def wind_down(survey: Survey, stop: float, window: Floats) -> WindDown:
    whole = (survey.end - stop) * survey.complete
    if not whole or not survey.serial[1:].any():  # nothing shows where parallel work ends
        return WindDown(whole, 0.0, 0.0 if survey.is_serial_after(stop) else whole)
    in_teams = survey.seconds(stop, survey.end) * ~survey.serial
    unseen = np.maximum(in_teams - MOST_NOISE * window, 0).sum()
    outside = max(whole - float(in_teams.sum()), 0.0)
    last_team = survey.last_step
    unseen += 0.0 if survey.is_serial_after(last_team) else survey.end - last_team
    return WindDown(outside, float(in_teams.sum()), float(unseen))


def _pace_of_the_machine(survey: Survey, loop: MainLoop, begin: int, end: int) -> tuple[float, float]:
    """Gives a factor that takes the machine's changes of speed out of the weights, and the error that is
    left.

    Where the window's pace comes back early and late in the rest, no trend explains the differences, so they
    are the machine's. Otherwise they may be the program's: the factor is 1, and the error unknown (0)."""
    last, length = loop.first + loop.steps - 1, end - begin
    stretches = min((last - end) // length, MOST_STRETCHES)
    if stretches < 2:
        return 1.0, 0.0
    pace, fine = survey.points.index(loop.pace), min(FINE_STRETCHES, length)

    def typical(first: float, final: float, parts: int) -> list[float]:
        edges = np.linspace(first, final, parts * fine + 1).round()
        each = np.diff(survey.passed(pace, edges)) / np.maximum(np.diff(edges), 1)
        return list(np.log(np.maximum(np.median(each.reshape(parts, fine), axis=1), TINY)))

    (own,), later = typical(begin, end, 1), typical(end, last, stretches)
    halves = later[: stretches // 2], later[stretches // 2 :]
    if not all(min(half) - SAME_PACE <= own <= max(half) + SAME_PACE for half in halves):
        return 1.0, 0.0
    correction = float(np.clip(math.exp(own - float(np.median(later))), 1 / MOST_NOISE, MOST_NOISE))
    return correction, math.hypot(LEAST_LEVEL_ERROR, deviation(later) / 2)
