"""Finds the cache lines that the threads of one process fight over, from the addresses in their samples."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_pascal.trace.symbols import Frame

CACHE_LINE, PAGE = 64, 4096
NEARBY_SAMPLES = 64  # a few milliseconds: a line that changes hands more seldom costs nothing
FEWEST_HANDOVERS = 4  # threads that stream over one array may meet once or twice by chance


class Touch(NamedTuple):
    sample: int  # in order of time
    thread: int
    address: int
    writes: bool
    code: Frame
    atomic: bool = False


class Shared(NamedTuple):
    writer: Frame
    falsely: bool  # the threads use different bytes of the line


def _handovers(touches: list[Touch]) -> int:
    return sum(
        one.thread != other.thread and other.sample - one.sample < NEARBY_SAMPLES
        for one, other in itertools.pairwise(touches)
    )


def _scattered(touches: Sequence[Touch]) -> Iterator[Touch]:
    """Finds atomic updates all over one table, such as a histogram.

    Samples seldom meet on one of its lines."""
    by_page: dict[int, list[Touch]] = defaultdict(list)
    for touch in touches:
        if touch.atomic:
            by_page[touch.address // PAGE].append(touch)
    for own in by_page.values():
        spread = len({touch.address // CACHE_LINE for touch in own}) > min(len(own), PAGE // CACHE_LINE) / 3
        if spread and _handovers(own) >= FEWEST_HANDOVERS:
            yield from own


def _fought_over(touches: list[Touch]) -> Shared | None:
    """Finds the contention for one cache line."""
    writes = [touch for touch in touches if touch.writes]
    if _handovers(touches) < FEWEST_HANDOVERS or len({touch.sample for touch in writes}) < FEWEST_HANDOVERS:
        return None
    users: dict[int, set[int]] = defaultdict(set)
    for touch in touches:
        users[touch.address].add(touch.thread)
    common = sum(len(users[touch.address]) > 1 for touch in writes)
    return Shared(Counter(touch.code for touch in writes).most_common(1)[0][0], common < len(writes) / 2)


def find_sharing(touches: Sequence[Touch]) -> dict[int, Shared]:
    """Gives the sharing by sample, for those that use such a line.

    Of a sample's touches, the nearest come first."""
    by_line: dict[int, list[Touch]] = defaultdict(list)
    for touch in touches:
        by_line[touch.address // CACHE_LINE].append(touch)
    fought = {line: shared for line, own in by_line.items() if (shared := _fought_over(own))}
    found = {touch.sample: Shared(touch.code, falsely=False) for touch in _scattered(touches)}
    for touch in sorted(touches, key=lambda touch: not touch.writes):
        if shared := fought.get(touch.address // CACHE_LINE):
            found.setdefault(touch.sample, shared._replace(writer=touch.code) if touch.writes else shared)
    return found
