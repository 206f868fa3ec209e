"""Sets of time intervals, and maps from measured time to projected time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.arrays import Floats, Ints

Clock = Callable[[Floats], Floats]  # from the times of a run to other times


@dataclass(frozen=True)
class Spans:
    """Sorted and disjoint."""

    start: Floats
    stop: Floats

    @classmethod
    def covering(cls, start: Floats, stop: Floats) -> Spans:
        """Gives the union of any intervals."""
        if len(start) < 2:
            return cls(start, stop)
        if (start[1:] > stop[:-1]).all() and (stop >= start).all():
            return cls(start, stop)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(stop[order])
        opens = np.concatenate(([True], start[1:] > reach[:-1]))
        return cls(start[opens], reach[np.roll(opens, -1)])

    @classmethod
    def between(cls, start: float, stop: float) -> Spans:
        return cls(np.array([start]), np.array([stop]))

    @property
    def lengths(self) -> Floats:
        return self.stop - self.start

    @property
    def seconds(self) -> float:
        return float(self.lengths.sum())

    def until(self, time: float) -> Spans:
        return Spans(np.minimum(self.start, time), np.minimum(self.stop, time))

    def holding(self, times: Floats) -> Ints:
        """Gives the last span that starts by each time."""
        return np.searchsorted(self.start, times, "right") - 1

    def accumulate(self, times: Floats, amounts: Floats | None = None) -> Floats:
        """Says how much has gathered by each time, with each span's amount (its length) spread over it."""
        if not len(self.start):
            return np.zeros(len(times))
        after = np.cumsum(self.lengths if amounts is None else amounts)
        before = np.concatenate(([0.0], after[:-1]))
        return np.interp(
            times, np.column_stack((self.start, self.stop)).ravel(), np.column_stack((before, after)).ravel()
        )

    def overlap(self, other: Spans) -> float:
        """Gives the seconds that lie in both."""
        return float((self.accumulate(other.stop) - self.accumulate(other.start)).sum())


@dataclass(frozen=True)
class TimeMap:
    """Stretches the iterations that ran, until they also take the time of those that did not.

    Whatever lies around a marked loop or inside its iterations then has its full length.
    """

    stages: tuple[tuple[Spans, Floats], ...] = ()

    def __call__(self, times: Floats) -> Floats:
        for spans, extra in self.stages:
            times = times + spans.accumulate(times, extra)
        return times

    def spans(self, spans: Spans) -> Spans:
        return Spans(self(spans.start), self(spans.stop))

    def then(self, spans: Spans, extra: Floats) -> TimeMap:
        return TimeMap((*self.stages, (spans, extra)))
