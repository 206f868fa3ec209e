"""The main loop of a program without marks, and how a run is ended in it."""

from __future__ import annotations

import enum
from collections.abc import Mapping

from msgspec import Struct


class PointKind(enum.IntEnum):
    """As in native/runtime/runtime.h."""

    START = 0
    REGION_ENTRY = 1
    REGION_EXIT = 2
    TEAM_BARRIER = 3
    THREAD_BARRIER = 4
    MPI_MESSAGE = 5
    ITERATIONS = 6
    MPI_COLLECTIVE = 7
    TASKS_FINISHED = 8
    LOCKS_TAKEN = 9
    BYTES_READ = 10
    BYTES_WRITTEN = 11
    CLOCK_READINGS = 12

    @property
    def is_item(self) -> bool:
        """Says whether any thread counts it at any place, so that it may follow the time."""
        return self >= PointKind.TASKS_FINISHED


class Point(Struct, frozen=True):
    """A progress point: a place that the whole program passes. The time until the next is its segment."""

    kind: PointKind
    address: int = 0
    object: str = ""  # the file's name, without its folder


class MainLoop(Struct, frozen=True):
    """A step lasts from one passage of `pace` to the next. Passages count from 1."""

    pace: Point
    location: str
    first: int  # the passage that begins the first step
    steps: int
    share: float  # of the survey's time
    is_thinned: bool = False  # It is one static loop, of which a sample runs.

    @property
    def unit(self) -> str:
        if self.pace.kind.is_item:
            return self.pace.kind.name.lower().replace("_", " ")
        return "iterations" if self.is_thinned or self.pace.kind is PointKind.ITERATIONS else "steps"


class Segment(Struct, frozen=True):
    """What the survey saw after one point."""

    share: float  # of the window
    weight: float  # its time in the rest of the loop, over that in the window
    serial: bool


class Thinning(Struct, frozen=True):
    """Each thread runs `picks` of a static loop's `parts`. Without parts, the iterations are only counted."""

    parts: int = 0
    picks: int = 0


class Cut(Struct, frozen=True):
    """A run is ended at the passage `end`. Its window, from `begin` to there, stands for what is left."""

    loop: MainLoop
    begin: int = 0
    end: int = 0  # 0: it runs whole, and only the loop's extent is noted
    segments: Mapping[Point, Segment] = {}
    counts: Mapping[Point, float] = {}  # the survey's passages up to the end, for the points that matter
    # What no segment of the window stands for. Serial seconds, or parallel time over that of the window:
    serial_in_loop: float = 0.0
    serial_after: float = 0.0
    parallel_in_loop: float = 0.0
    parallel_after: float = 0.0
    unseen: float = 0.0  # the share of the whole whose scaling is a guess
    level: float = 1.0  # the cost of a later step over that of one in the window, which the weights include
    level_error: float = 0.0
    stationary: bool = False  # the survey shows no trend, and the level is rid of the machine's noise
    alone: bool = True  # no other process takes part, so this one can simply exit
    is_own: bool = False  # No other count is scaled alike, so the noise of its survey does not cancel.
    thinning: Thinning | None = None
    seconds: float = 0.0  # that such a run is likely to take, by a survey at its own count
