"""Which lines keep other threads idle, from looks at the stacks of those that work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pytest_pascal.model import Hotspot
from pytest_pascal.trace.activity import Activity, find_activity
from pytest_pascal.trace.events import Floats, Ints, Kind, Look, Trace

MOST_HOTSPOTS = 40
RIVAL = 0.5  # of the heaviest line's weight

Stack = tuple[str, ...]


def _idleness_caused(activity: Activity, looks: list[Look], workers: int) -> Floats:
    """Idle workers are shared among those that work."""
    edges = np.concatenate((activity.time[activity.busy], activity.until[activity.busy]))
    order = np.argsort(edges, kind="stable")
    working = np.cumsum(np.where(order < len(edges) // 2, 1, -1))[:-1]
    rate = np.maximum(workers - working, 0) / np.maximum(working, 1)
    total = np.concatenate(([0.0], np.cumsum(rate * np.diff(edges[order]))))
    since, now = np.interp([(look.since, look.now) for look in looks], edges[order], total).T
    return np.asarray(now - since)


def _rows(activity: Activity, looks: list[Look]) -> Ints:
    """The row that each look falls in; -1 for none."""
    apart = 2 * max(float(np.abs(activity.time).max()), *(abs(look.now) for look in looks)) + 1
    wanted = [look.lane * apart + look.now for look in looks]
    rows = np.searchsorted(activity.lane * apart + activity.time, wanted, "right") - 1
    return np.where(activity.lane[rows] == [look.lane for look in looks], rows, -1)


def _prefixes(stack: Stack) -> Iterable[Stack]:
    return (stack[:depth] for depth in range(1, len(stack) + 1))


def _heaviest(own: dict[Stack, float], overall: dict[Stack, float]) -> Stack:
    """From the outside in. Near ties go by all stretches together, so that one loop gets one line."""
    stack: Stack = ()
    while inner := {key: weight for key, weight in own.items() if key[:-1] == stack}:
        top = max(inner.values())
        if stack and top < own[stack] - sum(inner.values()):
            break  # the line's own work outweighs what it calls
        stack = max((key for key in inner if inner[key] >= RIVAL * top), key=overall.__getitem__)
    return stack


def find_hotspots(trace: Trace, workers: int) -> list[Hotspot]:
    activity, looks = find_activity(trace), [look for look in trace.looks if look.stack]
    if not looks or not activity.busy.any():
        return []
    before, after = activity.stretch_edges()
    weights: dict[tuple[str, str, bool, bool], dict[Stack, float]] = defaultdict(lambda: defaultdict(float))
    overall: dict[Stack, float] = defaultdict(float)
    waiting: set[Stack] = set()
    parallel: set[Stack] = set()
    for look, row, caused in zip(
        looks, _rows(activity, looks), _idleness_caused(activity, looks, workers).tolist(), strict=True
    ):
        if row < 0 or (activity.inner[row] < 0 and not activity.busy[row]):
            continue
        inside = bool(activity.inner[row] >= 0)
        if inside:
            (parallel if activity.busy[row] else waiting).update(_prefixes(look.stack))
        if activity.busy[row] and caused > 0:
            stretch, handed_out = activity.stretch[row], activity.inner_kind[row] in (Kind.CHUNK, Kind.TASK)
            key = trace.location(before[stretch]), trace.location(after[stretch]), inside, handed_out
            for prefix in _prefixes(look.stack):
                weights[key][prefix] += caused
                overall[prefix] += caused
    hotspots = []
    for (location, other, inside, handed_out), own in weights.items():
        stack, shared = _heaviest(own, overall), waiting if inside else waiting | parallel
        branch = min(sum(prefix in shared for prefix in _prefixes(stack)), len(stack) - 1)
        seconds = sum(weight for key, weight in own.items() if len(key) == 1)
        beside = sorted(prefix[-1] for prefix in shared if prefix[:-1] == stack[:branch])
        hotspots.append(Hotspot(location, other, seconds, list(stack), branch, beside, handed_out))
    return sorted(hotspots, key=lambda hotspot: -hotspot.seconds)[:MOST_HOTSPOTS]
