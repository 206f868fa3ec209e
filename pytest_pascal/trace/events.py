"""One run's events over all its processes, in seconds. views.py names what each kind carries."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_pascal.model.profile import Sign
from pytest_pascal.trace.arrays import Bools as Bools
from pytest_pascal.trace.arrays import Floats as Floats
from pytest_pascal.trace.arrays import Ints, look_up, no_rows
from pytest_pascal.trace.spans import TimeMap
from pytest_pascal.trace.tracefile import Header

Kind = enum.IntEnum(
    "Kind",
    "REGION SAMPLE STEP PARAMOUNT PASS PROGRAM STALL PARALLEL TEAM_WORK CHUNK TASK THREAD BARRIER TASK_WAIT "
    "LOCK_WAIT LOCK_HOLD WAIT SIGNAL JOIN GIL_WAIT SEND RECEIVE COLLECTIVE SEND_POSTED SEND_WAIT MPI_OTHER "
    "CLOCK SLEEP",
)
NO_KIND = 0
LOOPS = (Kind.SAMPLE, Kind.STEP, Kind.PARAMOUNT)
MARKS = (Kind.REGION, *LOOPS)
MPI_CALLS = (Kind.SEND, Kind.RECEIVE, Kind.COLLECTIVE, Kind.SEND_POSTED, Kind.SEND_WAIT, Kind.MPI_OTHER)
NANOSECOND = 1e-9


@dataclass
class Site:
    """A place in the program, as one thread saw it. The totals include events that the log lacks."""

    kind: int
    thread: int
    id: int = 0
    file: str = ""
    line: int = 0
    stop_line: int = 0
    path: tuple[int, ...] = ()  # ids of the marks open around it on its thread
    count: int = 0
    seconds: float = 0.0
    skipped_time: float = 0.0  # of a loop, by a flat projection
    last: float = 0.0  # when it last ended

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass
class Thread:
    """A thread, or several that ran one after another."""

    process: int = 0
    rank: int = -1
    main: bool = False
    start: float = 0.0  # of its process
    stop: float = 0.0


@dataclass(frozen=True)
class StackSample:
    """What a thread was doing at `now`, which stands for the time since the sample before."""

    thread: int
    since: float
    now: float
    stack: tuple[str, ...]  # the user's lines, outermost first
    callee: str = ""  # these three: as in a Cost
    sign: Sign = Sign.NONE
    writer: str = ""
    cpu: float = 0.0  # seconds on a CPU, and waiting for one
    queued: float = 0.0
    faults: int = 0
    python_state: str | None = None  # see programs/python_child/watcher.py


@dataclass(frozen=True)
class TickClock:
    """Converts one process's ticks to seconds since the run began."""

    born_ticks: int
    born: float
    tick: float

    def second(self, ticks: int) -> float:
        return (ticks - self.born_ticks) * self.tick + self.born

    def seconds(self, ticks: Ints) -> Floats:
        return (ticks - np.uint64(self.born_ticks)).view(np.int64) * self.tick + self.born


class Recorder(NamedTuple):
    """A process whose events are in a trace."""

    header: Header
    clock: TickClock
    first_thread: int


class Payload(NamedTuple):
    """Columns whose meaning depends on the kind of event. Only views.py reads them."""

    a: Ints = no_rows()
    b: Ints = no_rows()
    c: Ints = no_rows()


@dataclass
class Trace:
    """An event is a position in the columns, which are in order of thread and then of start."""

    begin: float  # what counts as the whole program
    end: float
    sites: list[Site] = field(default_factory=list)
    threads: list[Thread] = field(default_factory=list)
    start: Floats = field(default_factory=lambda: np.empty(0))
    stop: Floats = field(default_factory=lambda: np.empty(0))
    payload: Payload = field(default_factory=Payload)
    site: Ints = field(default_factory=no_rows)
    unfinished: Bools = field(default_factory=lambda: np.empty(0, np.bool_))
    cut: float | None = None  # when the log filled up
    ended_early: bool = False
    tick: float = NANOSECOND
    recorders: list[Recorder] = field(default_factory=list)
    code: set[tuple[str, int]] = field(default_factory=set)  # the object file and the address of each site
    stack_samples: list[StackSample] = field(default_factory=list)
    site_names: dict[str, str] = field(default_factory=dict)  # these three: in a profile run; see Profile
    compiled_lines: dict[str, list[int]] = field(default_factory=dict)
    stale_sources: list[str] = field(default_factory=list)
    # Where there are no marks: the main loop's two ends, and the stretching of a run that was ended in it.
    main_loop: tuple[float, float] | None = None
    time_map: TimeMap = field(default_factory=TimeMap)
    # From this time on, in a run that was ended early, each step stands for so many.
    later_steps: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self.kind: Ints = np.array([site.kind for site in self.sites], np.int8).take(self.site)
        self.thread: Ints = np.array([site.thread for site in self.sites], np.int32).take(self.site)
        self.kinds = {site.kind for site in self.sites}

    def of(self, *kinds: int) -> Ints:
        """Gives the events of these kinds."""
        present = self.kinds.intersection(kinds)
        return np.flatnonzero(among(self.kind, present)) if present else no_rows()

    def kind_of(self, events: Ints) -> Ints:
        return look_up(self.kind, events, NO_KIND)

    def id_of(self, events: Ints) -> Ints:
        return np.array([site.id for site in self.sites], np.int64)[self.site[events]]

    def process_of(self, events: Ints) -> Ints:
        return np.array([thread.process for thread in self.threads], np.int64)[self.thread[events]]

    def seconds_of(self, events: Ints) -> Floats:
        return self.stop[events] - self.start[events]

    def place_of(self, events: Ints) -> Ints:
        """Gives one number for each source line, whichever thread passed it; -1 where an event is -1."""
        return look_up(self._places, look_up(self.site, events, -1), -1)

    @cached_property
    def _places(self) -> Ints:
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(site.location, len(numbers)) for site in self.sites], np.int64)

    def by_thread(self, events: Ints) -> list[Ints]:
        """Splits events, which must be in order, into those of each thread."""
        firsts = np.searchsorted(self.thread, np.arange(len(self.threads) + 1, dtype=self.thread.dtype))
        return [events[first:last] for first, last in itertools.pairwise(np.searchsorted(events, firsts))]

    def location(self, event: int) -> str:
        return self.sites[self.site[event]].location if event >= 0 else ""


def among(kind: Ints, kinds: Iterable[int]) -> Bools:
    found = np.zeros(len(kind), np.bool_)
    for wanted in kinds:
        found |= kind == int(wanted)
    return found
