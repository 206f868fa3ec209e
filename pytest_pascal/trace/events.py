"""One run's events over all its processes, in seconds. native/trace.h says what each kind carries."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

Kind = enum.IntEnum(
    "Kind",
    "REGION SAMPLE STEP PARAMOUNT PASS PROGRAM STALL PARALLEL TEAM_WORK CHUNK TASK THREAD BARRIER TASK_WAIT "
    "LOCK_WAIT LOCK_HOLD WAIT SIGNAL JOIN GIL_WAIT SEND RECEIVE COLLECTIVE SEND_POSTED SEND_WAIT MPI_OTHER",
)
LOOPS = (Kind.SAMPLE, Kind.STEP, Kind.PARAMOUNT)
MARKS = (Kind.REGION, *LOOPS)
MPI_CALLS = (Kind.SEND, Kind.RECEIVE, Kind.COLLECTIVE, Kind.SEND_POSTED, Kind.SEND_WAIT, Kind.MPI_OTHER)
PASS_DYNAMIC = 0x80000000


@dataclass
class Site:
    """A place in the program, as one lane saw it. The totals include events that the log lacks."""

    kind: int
    lane: int
    id: int = 0
    file: str = ""
    line: int = 0
    stop_line: int = 0
    path: tuple[int, ...] = ()  # ids of the marks open around it on its lane
    count: int = 0
    seconds: float = 0.0
    owed: float = 0.0
    last: float = 0.0

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass
class Lane:
    """A thread, or several that ran one after another."""

    process: int = 0
    rank: int = -1
    main: bool = False
    start: float = 0.0  # of its process
    stop: float = 0.0


@dataclass(frozen=True)
class Look:
    """What a thread was doing at `now`, which stands for the time since the look before."""

    lane: int
    since: float
    now: float
    stack: tuple[str, ...]  # the user's lines, outermost first


def _none() -> Ints:
    return np.empty(0, np.int64)


@dataclass
class Trace:
    begin: float  # what counts as the whole program
    end: float
    sites: list[Site] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)
    start: Floats = field(default_factory=lambda: np.empty(0))
    stop: Floats = field(default_factory=lambda: np.empty(0))
    a: Ints = field(default_factory=_none)
    b: Ints = field(default_factory=_none)
    c: Ints = field(default_factory=_none)
    site: Ints = field(default_factory=_none)
    unfinished: Bools = field(default_factory=lambda: np.empty(0, np.bool_))
    cut: float | None = None  # when the log filled up
    ended_early: bool = False
    tick: float = 1e-9
    looks: list[Look] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Events are in order of lane, and then of start."""
        columns = np.array([(site.kind, site.lane, site.id) for site in self.sites], np.int64).reshape(-1, 3)
        self.kind: Ints = columns[:, 0].astype(np.int8)[self.site]
        self.lane: Ints = columns[:, 1].astype(np.int32)[self.site]
        self.id: Ints = columns[self.site, 2]
        self.kinds = {site.kind for site in self.sites}

    def of(self, *kinds: int) -> Ints:
        if self.kinds.isdisjoint(kinds):
            return _none()
        return np.flatnonzero(among(self.kind, kinds))

    def location(self, event: int) -> str:
        return self.sites[self.site[event]].location if event >= 0 else ""


def among(kind: Ints, kinds: tuple[int, ...]) -> Bools:
    table = np.zeros(len(Kind) + 1, np.bool_)
    table[list(kinds)] = True
    return table[kind]


def groups(*keys: Ints) -> Ints:
    """The same number for rows with the same keys, counting from 0 in sorted order."""
    order = np.lexsort(keys[::-1])
    changes = np.zeros(len(order), np.bool_)
    for key in keys:
        changes[1:] |= np.diff(key[order]) != 0
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(changes)
    return numbers


def ordinals(group: Ints) -> Ints:
    """For each row, how many rows of its group come before it."""
    order = np.argsort(group, kind="stable")
    positions = np.empty(len(order), np.int64)
    positions[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return positions


def group_sum(group: Ints, values: Floats | Ints | Bools, size: int = 0) -> Floats:
    return np.bincount(group, values, size).astype(np.float64)


def group_argmax(group: Ints, values: Floats) -> Ints:
    """The row with the largest value, for each group from 0 on. No group may be empty."""
    order = np.lexsort((values, group))
    return order[np.flatnonzero(np.diff(group[order], append=-1))]
