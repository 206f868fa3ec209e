"""Counts what a replay takes to be free: regions, barriers, locks, hand-outs, starts and messages."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model.replay import Burden, Operation
from pytest_pascal.shorten.summary import Scope
from pytest_pascal.trace.arrays import TINY, Floats, Ints, group_rows, group_sum, groups
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.views import Chunks, MpiCalls, Synchronisations, Teams

MOMENT = 1e-7  # seconds over which the weight of an event is read: far less than any iteration that is timed
KEPT = 24  # The most frequent are kept. A program's other lines add little.
DIRECTIVE_LINES = 4  # that a directive is continued over, at most
REDUCES = re.compile(r"\s*(#\s*pragma\s+|!\$)omp\b(.*[\\&]\s*\n)*.*\breduction\s*\(", re.IGNORECASE)
MEETINGS = (Kind.PARALLEL, Kind.BARRIER, Kind.COLLECTIVE, Kind.RECEIVE)
ROUNDED = 4  # digits


class _Counter:
    def __init__(self, trace: Trace, scope: Scope, work: float, root: Path) -> None:
        self._trace, self._scope, self._work, self._root = trace, scope, work, root

    @cached_property
    def _unlogged(self) -> Floats:
        """Gives for each site how many events each logged one stands for, once the log is full."""
        trace = self._trace
        logged = np.bincount(trace.site, minlength=len(trace.sites))
        counts = np.array([site.count for site in trace.sites])
        return np.maximum(counts / np.maximum(logged, 1), 1.0) if trace.cut else np.ones(len(logged))

    def _weights(self, events: Ints) -> Floats:
        """Says how many of a whole run's each event stands for. It is 0 outside the region."""
        trace, weighted = self._trace, self._scope.weighted
        start = trace.start[events]
        weights = (weighted(start + MOMENT) - weighted(start)) / MOMENT
        if trace.later_steps:  # Meetings recur with the steps, where all else grows with their time.
            since, each = trace.later_steps
            recurs = np.isin(trace.kind[events], MEETINGS) & (start >= since) & (weights > 0)
            weights = np.where(recurs, each, weights)
        return np.asarray(weights * self._unlogged[trace.site[events]])

    def _grouped(self, events: Ints, *keys: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Gives the events in the region, with their weights, by these keys or else by line."""
        weights = self._weights(events)
        inside = weights > 0
        group = groups(*(key[inside] for key in keys or [self._trace.place_of(events)]))
        return ((events[inside][rows], weights[inside][rows]) for rows in group_rows(group))

    def _on_the_busiest(self, events: Ints, amounts: Floats) -> float:
        return float(group_sum(self._trace.thread[events], amounts).max())

    def _taking_part(self, events: Ints) -> int:
        return len(np.unique(self._trace.thread[events]))

    def _meeting(
        self, operation: Operation, events: Ints, weights: Floats, workers: float
    ) -> Iterator[Burden]:
        location, count = self._trace.location(events[0]), self._on_the_busiest(events, weights)
        yield Burden(operation, location, count, workers)
        file, _, line = location.rpartition(":")
        if line.isdigit():
            lines = range(int(line), int(line) + DIRECTIVE_LINES)
            if REDUCES.match("".join(linecache.getline(str(self._root / file), each) for each in lines)):
                yield Burden(Operation.REDUCTION, location, count, workers)

    def regions(self) -> Iterator[Burden]:
        for events, weights in self._grouped(self._trace.of(Kind.PARALLEL)):
            sizes = Teams(self._trace, events).size
            if (shared := sizes > 1).any():
                workers = float(np.average(sizes[shared], weights=weights[shared]))
                yield from self._meeting(Operation.REGION, events[shared], weights[shared], workers)

    def barriers(self) -> Iterator[Burden]:
        for events, weights in self._grouped(self._trace.of(Kind.BARRIER)):
            is_own = bool(Synchronisations(self._trace, events[:1]).object[0])
            operation = Operation.THREAD_BARRIER if is_own else Operation.BARRIER
            yield from self._meeting(operation, events, weights, self._in_one_process(events))

    def _in_one_process(self, events: Ints) -> int:
        process = self._trace.process_of(events)
        return self._taking_part(events[process == process[0]])

    def locks(self) -> Iterator[Burden]:
        """Counts the uses of each line's most used lock. Those of the others run beside them."""
        trace, holds = self._trace, self._trace.of(Kind.LOCK_HOLD)
        weights = self._weights(holds)
        holds, weights = holds[weights > 0], weights[weights > 0]
        lock = groups(trace.process_of(holds), Synchronisations(trace, holds).object)
        uses, named = group_sum(lock, weights), set()
        for number in np.argsort(-uses)[:KEPT]:
            events, own = holds[lock == number], weights[lock == number]
            line = group_sum(trace.place_of(events), own).argmax()
            if line not in named and (workers := self._taking_part(events)) > 1:
                named.add(line)
                # A holder that lost its CPU would make the mean too long.
                held = float(np.median(trace.seconds_of(events))) * uses[number] / max(self._work, TINY)
                location = trace.location(events[trace.place_of(events) == line][0])
                yield Burden(Operation.LOCK, location, float(uses[number]), workers, min(held, 1.0))

    def hand_outs(self) -> Iterator[Burden]:
        """Counts chunks and tasks. The whole team takes part, though on one CPU a few take them all."""
        trace = self._trace
        team = int(Teams(trace, trace.of(Kind.PARALLEL)).size.max(initial=1))
        for kind, operation in ((Kind.CHUNK, Operation.CHUNK), (Kind.TASK, Operation.TASK)):
            for events, weights in self._grouped(trace.of(kind)):
                each = weights * (Chunks(trace, events).count if kind is Kind.CHUNK else 1)
                count = float(group_sum(trace.process_of(events), each).max())
                yield Burden(operation, trace.location(events[0]), count, team)

    def starts(self) -> Iterator[Burden]:
        trace = self._trace
        signals = trace.of(Kind.SIGNAL)
        starts = signals[Synchronisations(trace, signals).starts_thread]
        for events, weights in self._grouped(starts):
            count = self._on_the_busiest(events, weights)
            yield Burden(Operation.THREAD_START, trace.location(events[0]), count, max(len(events), 2))
        regions = trace.of(Kind.PARALLEL)
        sizes = Teams(trace, regions).size
        if len(regions) and self._weights(regions[[first := int(np.argmax(sizes > 1))]])[0]:
            size = int(sizes[first])  # The first team starts the threads that all others use.
            yield Burden(Operation.THREAD_START, trace.location(regions[first]), size - 1, size)
        born = np.array([each.start for each in trace.threads[1:] if each.main and each.rank < 0])
        if count := int((self._scope.weighted(born + MOMENT) > self._scope.weighted(born)).sum()):
            yield Burden(Operation.PROCESS_START, "", count, count)

    def messages(self) -> Iterator[Burden]:
        trace = self._trace
        for kind, operation in ((Kind.RECEIVE, Operation.MESSAGE), (Kind.COLLECTIVE, Operation.COLLECTIVE)):
            for events, weights in self._grouped(trace.of(kind)):
                count = self._on_the_busiest(events, weights)
                size = self._on_the_busiest(events, weights * MpiCalls(trace, events).bytes)
                workers = max(self._taking_part(events), 2)
                yield Burden(operation, trace.location(events[0]), count, workers, bytes=size)


def find_burdens(trace: Trace, scope: Scope, work: float, root: Path) -> list[Burden]:
    """Lists the burdens of a region, in which all threads together work for `work` seconds."""
    counter = _Counter(trace, scope, work, root)
    found = [
        *counter.regions(),
        *counter.barriers(),
        *counter.locks(),
        *counter.hand_outs(),
        *counter.messages(),
    ]
    found = sorted(found, key=lambda burden: -burden.count)[:KEPT] + list(counter.starts())
    return [
        replace(burden, count=float(f"{burden.count:.{ROUNDED}g}"))
        for burden in found
        if burden.workers > 1 and burden.count
    ]
