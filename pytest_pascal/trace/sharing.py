"""Finds the cache lines that the threads of one process fight over, from the addresses in their samples."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytest_pascal.trace.symbols import Frame

CACHE_LINE = 64
NEARBY_SAMPLES = 64  # a few milliseconds: a line that changes hands more seldom costs nothing
FEWEST_HANDOVERS = 4  # threads that stream over one array may meet once or twice by chance


class Touch(NamedTuple):
    sample: int  # in order of time
    thread: int
    address: int
    writes: bool
    code: Frame


class Shared(NamedTuple):
    writer: Frame
    falsely: bool  # the threads use different bytes of the line


def _fought_over(touches: list[Touch]) -> Shared | None:
    """Of one cache line."""
    writes = [touch for touch in touches if touch.writes]
    handovers = sum(
        one.thread != other.thread and other.sample - one.sample < NEARBY_SAMPLES
        for one, other in itertools.pairwise(touches)
    )
    if handovers < FEWEST_HANDOVERS or len({touch.sample for touch in writes}) < FEWEST_HANDOVERS:
        return None
    users: dict[int, set[int]] = defaultdict(set)
    for touch in touches:
        users[touch.address].add(touch.thread)
    common = sum(len(users[touch.address]) > 1 for touch in writes)
    return Shared(Counter(touch.code for touch in writes).most_common(1)[0][0], common < len(writes) / 2)


def find_sharing(touches: Sequence[Touch]) -> dict[int, Shared]:
    """By sample, for those that use such a line. Of a sample's touches, the nearest come first."""
    by_line: dict[int, list[Touch]] = defaultdict(list)
    for touch in touches:
        by_line[touch.address // CACHE_LINE].append(touch)
    fought = {line: shared for line, own in by_line.items() if (shared := _fought_over(own))}
    found: dict[int, Shared] = {}
    for touch in sorted(touches, key=lambda touch: not touch.writes):
        if shared := fought.get(touch.address // CACHE_LINE):
            found.setdefault(touch.sample, shared._replace(writer=touch.code) if touch.writes else shared)
    return found
