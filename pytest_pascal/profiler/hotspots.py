"""Which lines keep other threads idle, from stack samples of those that work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pytest_pascal.model import Hotspot
from pytest_pascal.trace.activity import CALLS, HANDED_OUT, Activity, find_activity
from pytest_pascal.trace.arrays import Floats, Ints
from pytest_pascal.trace.events import StackSample, Trace
from pytest_pascal.trace.spans import Spans
from pytest_pascal.trace.windows import calls_around

MOST_HOTSPOTS = 40  # more than any report shows, and small in a record
RIVAL = 0.5  # a line with this much of the heaviest one's weight is a near tie

ALONE = 0.75  # of a stack's time; for the rest, a pool's threads may still spin before they sleep
MOMENT = 1e-6  # seconds

Stack = tuple[str, ...]


def _idleness_caused(activity: Activity, since: Floats, now: Floats, workers: int) -> Floats:
    """Gives the idle seconds for each working thread in each interval: idle workers are shared among
    those."""
    edges = np.concatenate((activity.time[activity.busy], activity.until[activity.busy]))
    order = np.argsort(edges, kind="stable")
    working = np.cumsum(np.where(order < len(edges) // 2, 1, -1))[:-1]
    rate = np.maximum(workers - working, 0) / np.maximum(working, 1)
    total = np.concatenate(([0.0], np.cumsum(rate * np.diff(edges[order]))))
    return np.asarray(np.interp(now, edges[order], total) - np.interp(since, edges[order], total))


def _rows(activity: Activity, samples: list[StackSample]) -> Ints:
    """Gives the row that each sample falls in; -1 for none."""
    apart = 2 * max(float(np.abs(activity.time).max()), *(abs(sample.now) for sample in samples)) + 1
    wanted = [sample.thread * apart + sample.now for sample in samples]
    rows = np.searchsorted(activity.thread * apart + activity.time, wanted, "right") - 1
    return np.where(activity.thread[rows] == [sample.thread for sample in samples], rows, -1)


def _prefixes(stack: Stack) -> Iterable[Stack]:
    return (stack[:depth] for depth in range(1, len(stack) + 1))


def _heaviest(own: dict[Stack, float], overall: dict[Stack, float]) -> Stack:
    """Gives the heaviest stack, chosen from the outside in.

    Near ties go by all stretches together, so that one loop gets one line."""
    stack: Stack = ()
    while inner := {key: weight for key, weight in own.items() if key[:-1] == stack}:
        top = max(inner.values())
        if stack and top < own[stack] - sum(inner.values()):
            break  # the line's own work outweighs what it calls
        stack = max((key for key in inner if inner[key] >= RIVAL * top), key=overall.__getitem__)
    return stack


class Placed(NamedTuple):
    """Stack samples, each with what its thread was doing by the trace."""

    samples: list[StackSample]
    activity: Activity
    rows: Ints
    idleness: Floats  # seconds of other workers', if the thread was working


def place_samples(trace: Trace, workers: int, most_events: int) -> Placed | None:
    """Places the samples among the calls.

    With more than `most_events` calls, only those round the samples are looked at."""
    samples = [sample for sample in trace.stack_samples if trace.cut is None or sample.now < trace.cut]
    if not samples:
        return None
    since, now, cpu = np.array([(sample.since, sample.now, sample.cpu) for sample in samples]).T
    lengths, events = np.maximum(now - since, MOMENT), trace.of(*CALLS)
    # A running thread may have passed many lines since its last sample. One that slept stayed on this one.
    weighed = np.where((cpu > lengths / 2) | (len(events) > most_events), MOMENT, lengths)
    since = now - weighed
    if len(events) > most_events:
        events = calls_around(trace, Spans.covering(since, now))
    activity = find_activity(trace, events)
    if not activity.busy.any():
        return None
    idleness = _idleness_caused(activity, since, now, workers) * lengths / weighed
    return Placed(samples, activity, _rows(activity, samples), idleness)


def find_hotspots(trace: Trace, placed: Placed, workers: int) -> list[Hotspot]:
    samples, activity, rows, idleness = placed
    edges = activity.stretch_edges(activity.stretch[rows])
    weights: dict[tuple[str, str, bool, bool], dict[Stack, float]] = defaultdict(lambda: defaultdict(float))
    overall: dict[Stack, float] = defaultdict(float)
    worked: dict[Stack, float] = defaultdict(float)
    waiting: set[Stack] = set()
    parallel: set[Stack] = set()
    for sample, row, caused, before, after in zip(samples, rows, idleness.tolist(), *edges, strict=True):
        if row < 0 or not sample.stack or (activity.inner[row] < 0 and not activity.busy[row]):
            continue
        inside = bool(activity.inner[row] >= 0)
        if inside:
            (parallel if activity.busy[row] else waiting).update(_prefixes(sample.stack))
        for prefix in _prefixes(sample.stack) if activity.busy[row] else ():
            worked[prefix] += sample.now - sample.since
        if activity.busy[row] and caused > 0:
            handed_out = activity.inner_kind[row] in HANDED_OUT
            key = trace.location(before), trace.location(after), inside, handed_out
            for prefix in _prefixes(sample.stack):
                weights[key][prefix] += caused
                overall[prefix] += caused
    hotspots = []
    for (location, other, inside, handed_out), own in weights.items():
        stack, shared = _heaviest(own, overall), waiting if inside else waiting | parallel
        branch = min(sum(prefix in shared for prefix in _prefixes(stack)), len(stack) - 1)
        seconds = sum(weight for key, weight in own.items() if len(key) == 1)
        beside = sorted(prefix[-1] for prefix in shared if prefix[:-1] == stack[:branch])
        alone = overall[stack] >= ALONE * (workers - 1) * worked[stack]
        hotspots.append(
            Hotspot(location, other, seconds, list(stack), branch, beside, handed_out, inside, alone)
        )
    return sorted(hotspots, key=lambda hotspot: -hotspot.seconds)[:MOST_HOTSPOTS]
