"""Plans the sample of a program that is one static loop. native/hooks/thinning.c runs it."""

from __future__ import annotations

import linecache
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from pytest_pascal.model import Cell, Cut, PointKind, Segment
from pytest_pascal.model.survey import MainLoop, Thinning
from pytest_pascal.shorten.cutting import MOST_UNSEEN, SHARES, SHORTEST_WINDOW, wind_down
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.trace.events import NANOSECOND

MOST_COUNTED = 20_000  # iterations, as in thinning.c
PARTS = 400  # of a loop with more. They differ by one iteration in fifty at most.
FEWEST_PICKS = 8  # for each thread
MOST_FIXED_COST = 0.01  # of the loop's time may go on what it does at each call, besides iterations


class Count(NamedTuple):
    """What a run found by timing single iterations."""

    iterations: int
    longest: float  # seconds
    empty: float  # seconds of a call that has no iteration


def read_count(folder: str) -> Count | None:
    path = Path(folder, "iterations")
    if not path.exists() or len(words := path.read_text().split()) != len(Count._fields):
        return None
    return Count(int(words[0]), int(words[1]) * NANOSECOND, int(words[2]) * NANOSECOND)


def lone_region(survey: Survey) -> MainLoop | None:
    """Finds a region that is entered once, takes most of the time, and has no point inside it."""
    number = int((survey.totals.seconds[-1] * ~survey.serial).argmax())
    point, seconds = survey.points[number], float(survey.totals.seconds[-1, number])
    if point.kind is not PointKind.REGION_ENTRY or survey.count(point) != 1 or survey.mpi:
        return None
    start = float(survey.totals.last[-1, number])
    passed = survey.at(start + seconds, survey.totals.count) - survey.at(start, survey.totals.count)
    inner = (PointKind.TEAM_BARRIER, PointKind.ITERATIONS, PointKind.TASKS_FINISHED)
    if any(count >= 1 for each, count in zip(survey.points, passed, strict=True) if each.kind in inner):
        return None
    share = seconds / survey.length
    return MainLoop(point, survey.locations[number], 1, 1, share, is_thinned=True) if share > 0.5 else None


def may_use_its_number(region: MainLoop, root: Path) -> bool:
    """Looks through the loop's file. gcc asks for the number once, so the body would get a false one."""
    lines = linecache.getlines(str(root / region.location.rpartition(":")[0]))
    return any("omp_get_thread_num" in line.lower() for line in lines)


def counting_cut(survey: Survey, region: MainLoop) -> Cut:
    return Cut(region, begin=1, end=2, alone=survey.alone, thinning=Thinning(), seconds=survey.length)


def extent_of(survey: Survey, region: MainLoop) -> tuple[float, float]:
    number = survey.points.index(region.pace)
    start = float(survey.totals.last[-1, number])
    return start, start + float(survey.totals.seconds[-1, number])


def thinned_cuts(
    survey: Survey, region: MainLoop, count: Count, cells: Sequence[Cell], share: float | None
) -> dict[Cell, Cut]:
    """Gives none where too little would be saved, or where the sample would not stand for the loop."""
    start, stop = extent_of(survey, region)
    work = (stop - start) * survey.workers
    # Iterations that are too short to time would have been miscounted.
    is_counted = 0 < count.iterations < MOST_COUNTED and count.longest * count.iterations > work / 4
    parts = count.iterations if is_counted else PARTS
    after = wind_down(survey, stop, np.zeros(len(survey.points)))
    most = max(cell.workers for cell in cells)
    share = max(share or max(SHORTEST_WINDOW / (stop - start), SHARES[0]), FEWEST_PICKS * most / parts)
    if (
        share > SHARES[-1]
        or count.empty * parts > MOST_FIXED_COST * work
        or after.unseen > MOST_UNSEEN * survey.length
    ):
        return {}

    def cut_for(workers: int) -> Cut:
        length = math.ceil(parts / workers)
        picks = math.ceil(share * length)
        return Cut(
            loop=structs.replace(region, steps=parts),
            begin=1,
            end=1 + picks * workers,
            segments={region.pace: Segment(1.0, length / picks - 1, False)},
            serial_after=after.serial,
            parallel_after=after.parallel / (stop - start) * length / picks,
            unseen=after.unseen / survey.length,
            alone=survey.alone,
            thinning=Thinning(parts, picks),
        )

    return {cell: cut_for(cell.workers) for cell in cells}
