"""Finds the part of a run that a printed time is of, from the program's readings of the clock.

That part can then be bounded and diagnosed like any region, and freed of the pauses between its turns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_pascal.reported.printed import Report
from pytest_pascal.trace.arrays import Floats, Ints, group_rows, groups
from pytest_pascal.trace.events import NANOSECOND, Kind, Trace
from pytest_pascal.trace.spans import Spans
from pytest_pascal.trace.views import Readings

MOST_READINGS = 2000  # that a thread logs, as in native/hooks/items.c
FEW_READINGS = 64  # Among more, some two are as far apart as any time by chance.
RESOLUTION = 2e-6  # seconds that a program may lose in forming a difference
COARSEST = 0.02  # of a time may be its rounding. A coarser one would match any part of about its length.
SAME_PART = 0.9


@dataclass(frozen=True)
class Located:
    spans: Spans
    repeats: float  # The printed time is that of the spans, divided by this.
    unpaused: float  # the share of it in which the program ran


def _series(sites: Ints) -> Iterator[Ints]:
    """Gives the sets of intervals that a program may have timed again and again, each by its first reading.

    They run from one place to another. Where a library reads the clock, all places are one."""
    for rows in group_rows(groups(sites[:-1], sites[1:])):
        yield rows
        if len(rows) > 2 and sites[rows[0]] == sites[rows[0] + 1]:
            yield from (rows[::2], rows[1::2])


def _repeated(told: Floats, sites: Ints, report: Report) -> tuple[Ints, Ints, int] | None:
    """Finds a series whose sum or mean was printed. Its first interval may have been a warm-up."""
    for series in sorted(_series(sites), key=len, reverse=True):
        for first in (rows for rows in (series, series[1:]) if len(rows) > 1):
            total = float((told[first + 1] - told[first]).sum())
            for repeats in (1, len(first)):
                if abs(total - report.seconds * repeats) <= report.rounding * repeats + RESOLUTION * len(
                    first
                ):
                    return first, first + 1, repeats
    return None


def _single(told: Floats, sites: Ints, report: Report) -> tuple[Ints, Ints, int] | None:
    """Finds the two readings that lie as far apart, unless others do too."""
    rare = np.flatnonzero(np.bincount(sites)[sites] <= FEW_READINGS)[-4 * FEW_READINGS :]
    length, slack = report.seconds * report.repeats, report.rounding * report.repeats + RESOLUTION
    apart = told[rare][np.newaxis, :] - told[rare][:, np.newaxis]
    first, last = (rare[side] for side in np.nonzero((abs(apart - length) <= slack) & (apart > 0)))
    if not len(first) or told[last].min() - told[first].max() < SAME_PART * length:
        return None
    return first[-1:], last[-1:], report.repeats


def locate(trace: Trace, report: Report) -> Located | None:
    if report.rounding > COARSEST * report.seconds:
        return None
    for events in trace.by_thread(trace.of(Kind.CLOCK)):
        if 1 < len(events) < MOST_READINGS:
            nanoseconds, sites = Readings(trace, events).nanoseconds, trace.site[events]
            told = (nanoseconds - nanoseconds[-1]) * NANOSECOND
            found = _repeated(told, sites, report) if report.repeats == 1 else None
            if found := found or _single(told, sites, report):
                first, last, repeats = found
                spans = Spans.covering(trace.start[events[first]], trace.start[events[last]])
                return Located(
                    spans, repeats, min(spans.seconds / float((told[last] - told[first]).sum()), 1.0)
                )
    return None
