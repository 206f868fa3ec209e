"""Windows of time that stand for a whole run, where it has too many events to look at them all.

The run is cut into blocks with equally many events, and a block is picked with a chance in proportion
to its length. So a long quiet stretch, such as a serial section, is always seen and counts exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.activity import CALLS, STRETCH_ENDS, Pieces
from pytest_pascal.trace.arrays import Floats, Ints
from pytest_pascal.trace.events import Trace, among
from pytest_pascal.trace.spans import Spans

BLOCK_EVENTS = 96  # few, so that there are many windows
BLOCK_EVENTS_PER_THREAD = 24  # so that the events just outside a window add little to it
FEWEST_WINDOWS = 8  # however many threads there are
STARTS_PER_BLOCK = 8  # sorted to find the blocks' edges; sorting all would cost too much
GOLDEN_RATIO = (5**0.5 - 1) / 2  # steps of it never fall in with a program's period


@dataclass(frozen=True)
class Windows:
    measured: Spans  # on the clock of the events
    spans: Spans  # on the clock of the breakdown
    stands_for: Floats  # seconds; together, the whole breakdown

    def stretched(self, pieces: Pieces) -> Pieces:
        """Gives the parts of pieces that lie in windows, each window grown to the time that it stands for."""
        start, stop = (self.spans.accumulate(times, self.stands_for) for times in (pieces.start, pieces.stop))
        return pieces.moved(start, stop)

    def weight_at(self, stretched: Floats) -> Floats:
        """By how much the window at each stretched time has grown."""
        window = np.searchsorted(np.cumsum(self.stands_for)[:-1], stretched, "right")
        return (self.stands_for / self.spans.lengths)[window]

    @property
    def unbroken_until(self) -> float:
        """Says when the first gap between windows begins."""
        gaps = np.flatnonzero(self.spans.start[1:] > self.spans.stop[:-1])
        return float(self.spans.stop[gaps[0] if len(gaps) else -1])


def choose_windows(
    starts: Floats, threads: int, most: int, whole: Spans, clock: Callable[[Floats], Floats]
) -> Windows | None:
    """Windows with about `most` of the events that begin at `starts`. None if all within `whole` fit.

    `clock` maps the events' times to those of the breakdown, and stands still outside `whole`.
    """
    if len(starts) <= most:
        return None
    size = max(BLOCK_EVENTS, BLOCK_EVENTS_PER_THREAD * threads)
    marks = np.sort(starts[:: size // STARTS_PER_BLOCK])[::STARTS_PER_BLOCK]
    first, last = whole.start[0], whole.stop[-1]
    edges = np.concatenate(([first], marks[(marks > first) & (marks < last)], [last]))
    placed = clock(edges)
    stands_for = _pick(np.diff(placed), max(most // size, FEWEST_WINDOWS))
    if stands_for is None:
        return None
    picked = np.flatnonzero(stands_for)
    measured, spans = (Spans(times[picked], times[picked + 1]) for times in (edges, placed))
    return Windows(measured, spans, stands_for[picked])


def _pick(lengths: Floats, count: int) -> Floats | None:
    """Gives the seconds that each block stands for, which are 0 for all but `count`.

    None if all can be had."""
    if np.count_nonzero(lengths > 0) <= count:
        return None
    longest = np.argsort(-lengths, kind="stable")
    remaining = np.cumsum(lengths[longest][::-1])[::-1]
    # A block is certain if it is longer than the distance between picks among it and the shorter ones.
    distance = remaining[:count] / np.arange(count, 0, -1)
    certain = int(np.argmin(np.append(lengths[longest[: count - 1]] >= distance[:-1], False)))
    stands_for = np.zeros(len(lengths))
    stands_for[longest[:certain]] = lengths[longest[:certain]]
    # Blocks of about one length are alike. Each such class gets its share of picks, spread over the run.
    rest = longest[certain:][lengths[longest[certain:]] > 0]
    rest = rest[np.lexsort((rest, np.frexp(lengths[rest])[1]))]
    numbers = np.arange(count - certain)
    points = (numbers + (numbers + 1) * GOLDEN_RATIO % 1) * distance[certain]
    np.add.at(stands_for, rest[np.searchsorted(np.cumsum(lengths[rest])[:-1], points)], distance[certain])
    return stands_for


def calls_around(trace: Trace, windows: Spans) -> Ints:
    """Gives the calls that overlap a window, and each thread's neighbours on either side of it.

    With those, a row or a stretch that reaches into a window still has its true ends."""
    found = []
    for events in trace.by_thread(trace.of(*CALLS)):
        start, stop = trace.start[events], trace.stop[events]
        following = np.searchsorted(windows.stop, start)
        inside = np.append(windows.start, np.inf)[following] <= stop
        kept = inside | np.roll(inside, 1) | np.roll(inside, -1)
        ends = np.flatnonzero(among(trace.kind[events], STRETCH_ENDS))
        if len(ends):
            kept[ends.take(np.searchsorted(start[ends], windows.stop, "right"), mode="clip")] = True
            by_stop = ends[np.argsort(stop[ends], kind="stable")]
            kept[by_stop.take(np.searchsorted(stop[by_stop], windows.start) - 1, mode="clip")] = True
        found.append(events[kept])
    return np.concatenate(found)
