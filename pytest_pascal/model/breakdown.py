"""Where the workers' time went in one run."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct, field


class Loss(Struct, frozen=True):
    """Idle time with one cause, as a share of workers x time."""

    cause: str
    share: float
    location: str = ""
    other: str = ""  # where a serial stretch ends, or where the late partner's call is
    mark: str = ""  # the innermost marked region that it lies in
    worker: int = 0  # whose work or wait it mostly is
    peer: int = -1
    count: int = 0
    grain: float = 0.0  # seconds that one occurrence lasts
    serial: float = 0.0  # of a rank's wait: the part in which it had been given no work, and one other had
    at_once: int = 0  # of uneven work: the most that worked at one time in those stretches; 0 if not known
    team: int = 0  # the size of their OpenMP team


class Messages(Struct, frozen=True):
    sender: int
    receiver: int
    count: int
    bytes: int
    transfer: float  # seconds for one, once both sides are there
    location: str = ""


class Hotspot(Struct, frozen=True):
    """Where threads worked while others were idle, between two recorded calls."""

    location: str  # the call before, and the call after, as in a Loss
    other: str
    seconds: float  # of idleness
    stack: Sequence[str]  # lines, outermost first
    branch: int  # where it leaves the calls that lead to parallel work
    beside: Sequence[str]  # those calls, in the function where it does
    handed_out: bool = False  # in a task or a chunk
    inside: bool = False  # a parallel region, or a thread that the program started
    alone: bool = False  # no other thread works while this stack does


class Timeline(Struct, frozen=True):
    """Spans of work and waiting for display, thinned where a run has too many."""

    thread: Sequence[int] = field(name="lane")
    start: Sequence[float]
    stop: Sequence[float]
    label: Sequence[int]
    labels: Sequence[tuple[str, str]]  # state and location


class TimeBreakdown(Struct, frozen=True):
    """Work and idle time in the judged region."""

    seconds: float
    threads: Sequence[str] = field(name="lanes")
    busy: Sequence[float]
    losses: Sequence[Loss]
    messages: Sequence[Messages] = ()
    alone: Sequence[float] = ()  # each thread's work while no other had any
    worst: Sequence[tuple[float, float, float]] = ()  # start, stop, share lost
    place: str = ""  # the parallel construct with the most work
    timeline: Timeline | None = None
    # Other readings of the same idle time: waits to be woken, sleeps while work waits, workers that start
    # after the first, and ranks that reach the first mark after the others.
    readings: Sequence[Loss] = ()
