"""What all marked loops in a trace have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from pytest_pascal.model import LoopKind
from pytest_pascal.trace.arrays import Bools, Floats, Ints, group_sum
from pytest_pascal.trace.events import NANOSECOND, Trace
from pytest_pascal.trace.spans import Spans
from pytest_pascal.trace.views import Iterations, Visits


@dataclass(frozen=True)
class Costs:
    """For each iteration that ran."""

    own: Floats  # seconds
    until: Floats  # where its share of the timeline ends
    skipped_time: Floats  # of the iterations that it stands for


@dataclass(frozen=True)
class Shape:
    """A typical entry of a loop."""

    ran: int
    length: int
    typical: Bools  # the iterations that show its costs
    index: Ints  # where each iteration lies in it
    variance: float = 0.0  # of the projected time, relative, from sampling alone
    shares: list[float] = field(default_factory=list)  # projected seconds of each partition


class MarkedLoop(ABC):
    """The iterations of one loop that ran, on all threads. A visit is one thread's way through one entry."""

    name: ClassVar[LoopKind]
    most_points: ClassVar[int] = 200  # of its costs that are kept: enough for a chart

    def __init__(self, trace: Trace, id: int, events: Ints, visits: Ints) -> None:
        """Each of the events comes after a visit has begun."""
        self.trace, self.id, self.events, self.visits = trace, id, events, visits
        kind = int(trace.kind[events[0]])
        self.sites = [site for site in trace.sites if site.id == id and site.kind == kind]
        # For each iteration:
        iterations = Iterations(trace, events)
        self.index, self.count, self.weight = iterations.index, iterations.count, iterations.weight
        self.thread = trace.thread[events]
        self.visit = np.searchsorted(visits, events) - 1
        self.is_last: Bools = np.diff(self.visit, append=-1) != 0
        # For each visit:
        self.declared, self.skipped = Visits(trace, visits).declared, Visits(trace, visits).skipped
        self.ran = group_sum(self.visit, self.count, len(visits))

        self.threads = int(np.count_nonzero(np.diff(self.thread))) + 1
        self.overflowed = sum(site.count for site in self.sites) > len(events) + self.threads
        self.reach = self.over_visits(trace.start[events], trace.stop[events])
        self.entries = Spans.covering(*self.reach)

    @classmethod
    def usable(cls, trace: Trace, events: Ints) -> Ints:
        """Gives the events that count as iterations. May give an end to those that lack one."""
        return events

    @property
    def truncated(self) -> bool:
        return bool(self.skipped.any())

    @property
    def self_scheduled(self) -> bool:
        """Says whether threads take iterations as they come free."""
        return False

    @property
    def shared_out(self) -> bool:
        """Says whether each thread's iterations stand for skipped work of its own, not the whole
        program's."""
        return False

    @property
    def holds_other_threads(self) -> bool:
        """Says whether what other threads do during an iteration is part of it."""
        return True

    def in_large_chunks(self) -> Bools:
        """Gives the iterations whose thinned chunk is the real one in miniature."""
        return np.zeros(len(self.events), np.bool_)

    @abstractmethod
    def costs(self, start: Floats, stop: Floats, beside: list[MarkedLoop]) -> Costs:
        """`start` and `stop` are of all events, with inner loops already projected.

        `beside`: loops that are neither inside nor around this one, and may share its body.
        """

    @abstractmethod
    def shape(self, costs: Costs, declared: int, typical: Bools) -> Shape:
        """`declared` is the most common total, and `typical` the iterations of entries that have it."""

    def over_visits(self, begin: Floats, end: Floats) -> tuple[Floats, Floats]:
        """From when each iteration began and ended, the same for each visit that ran any."""
        firsts = np.flatnonzero(np.roll(self.is_last, 1))
        return np.minimum.reduceat(begin, firsts), np.maximum.reduceat(end, firsts)

    def gaps(self, start: Floats, stop: Floats, beside: list[MarkedLoop]) -> Floats:
        """Gives the time from each iteration to the next of its visit.

        Iterations of the loops `beside` stand for themselves, and what else lies between is shared with
        them."""
        end = stop[self.events]
        gap = np.where(self.is_last, 0.0, np.maximum(np.roll(start[self.events], -1) - end, 0))
        if not beside:
            return gap
        others = np.concatenate([loop.events for loop in beside])
        apart = 2 * (stop.max() - start.min())  # lays the threads end to end on one clock
        shift, own = self.trace.thread[others] * apart, end + self.thread * apart
        cover = Spans.covering(start[others] + shift, stop[others] + shift)
        theirs = cover.accumulate(own + gap) - cover.accumulate(own)
        return np.where(theirs > NANOSECOND, np.maximum(gap - theirs, 0) / (1 + len(beside)), gap)

    def during(self, events: Ints) -> Ints:
        """Gives those of the events that overlap an entry."""
        before, after = (
            self.entries.accumulate(times[events]) for times in (self.trace.start, self.trace.stop)
        )
        return events[after > before]
