"""Loops that are cut short."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

from msgspec import Struct, field


class LoopKind(enum.Enum):
    SAMPLE = "sample"
    STEP = "step"
    PARAMOUNT = "paramount"
    FOUND = "found"  # by a survey, in a program without marks


class EarlierEstimate(Struct, frozen=True):
    """What the release that made a record estimated for a loop, by a method that is no longer used."""

    factor: float
    systematic_error: float
    common_error: float


class Loop(Struct, frozen=True):
    """One loop in one run. Counts and costs are those of a typical entry."""

    id: int
    kind: LoopKind
    location: str
    declared: int
    length: int  # iterations that the loop turned out to have, where that was seen
    ran: int
    entries: int
    threads: int = field(name="lanes")
    seconds: float  # measured, over all entries
    index: Sequence[int]  # first iteration of each point
    cost: Sequence[float]  # seconds for one iteration there
    truncated: bool = False
    variance: float = 0.0  # of the loop's projected time, relative, from sampling alone
    shares: Sequence[float] = ()  # projected seconds of each thread's fixed share
    median_ratio: float = 1.0  # the published estimate over the flat projection
    overlap: Mapping[str, float] = {}  # projected seconds inside each region
    # Of a found loop; see Cut.
    level: float = 1.0
    level_error: float = 0.0
    unseen: float = 0.0
    serial: Mapping[str, float] = {}  # seconds in each region that only the survey saw
    by_own_survey: bool = False
    workers: int = 0  # of a marked loop in a survey; 0 in records that had one survey for all counts
    earlier_estimate: EarlierEstimate | None = None

    @property
    def seen(self) -> float:
        return min(self.ran / max(self.length, 1), 1.0)

    @property
    def name(self) -> str:
        return f"{'the main loop' if self.kind is LoopKind.FOUND else f'loop {self.id}'} at {self.location}"


class Truncation(Struct, frozen=True):
    """How one input's loops are cut short, at every count alike."""

    rate: float = 1.0
    own_count: bool = False  # pascal_paramount keeps the count in the source
    shifts: Mapping[int, int] = {}  # loop id: log2 of the block size
    rates: Mapping[int, float] = {}  # loop id: a rate of its own

    window: tuple[int, ...] = ()  # of a found loop: its two ends, and which survey it is by

    def rate_of(self, loop: Loop) -> float:
        return self.rates.get(loop.id, self.rate)
