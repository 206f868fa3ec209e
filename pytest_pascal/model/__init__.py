"""What a sweep measured. Everything reported is a function of this data, and it is what gets stored.

Stored records outlive the code: add fields with defaults, and never rename or reuse one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

RECORD_FORMAT = "pytest-pascal-record"
RECORD_VERSION = 1
PROGRAM = "program"
MARKED = "marked"  # from the first mark to the last

Role = Literal[
    "timed",  # a repetition of its cell
    "full",  # untruncated, to verify estimates against
    "structure",  # recorded for the replay; its own time means nothing
    "control",  # independent copies of the baseline, side by side
    "witness",  # a further run of the cell, next in time to a control or to another commit's
    "lines",  # looked at, to learn which lines its threads are on; its own time means nothing
    "pilot",  # spent on choosing how to truncate, or on checking a slow run
    "disturbed",  # replaced by a fresh run
]
LoopKind = Literal["sample", "step", "paramount"]
Outcome = Literal["pass", "fail", "inconclusive", "error"]


@dataclass(frozen=True, order=True)
class Cell:
    input: int
    ranks: int
    threads: int

    @property
    def workers(self) -> int:
        return self.ranks * self.threads


def largest(cells: Iterable[Cell]) -> Cell | None:
    """The most workers, at the last input that has them."""
    return max(cells, key=lambda cell: (cell.workers, cell.input), default=None)


@dataclass
class Region:
    """Keyed by its dotted path of marks. An OpenMP region adds `@` and its place; a gap is `p1`, `p2`."""

    file: str = ""
    start_line: int = 0
    stop_line: int = 0  # set for marks alone

    @property
    def place(self) -> str:
        return f"{self.file}:{self.start_line}" if self.start_line else self.file


@dataclass
class Loop:
    """One marked loop in one run. Counts and costs are those of a typical entry."""

    id: int
    kind: LoopKind
    location: str
    declared: int
    length: int  # iterations that the loop turned out to have, where that was seen
    ran: int
    entries: int
    lanes: int
    seconds: float  # measured, over all entries
    index: list[int]  # first iteration of each point
    cost: list[float]  # seconds for one iteration there
    truncated: bool = False
    variance: float = 0.0  # of the loop's projected time, relative, from sampling alone
    shares: list[float] = field(default_factory=list)  # projected seconds of each thread's fixed share
    median_ratio: float = 1.0  # the published estimate over the flat projection
    overlap: dict[str, float] = field(default_factory=dict)  # projected seconds inside each region

    @property
    def seen(self) -> float:
        return min(self.ran / max(self.length, 1), 1.0)


@dataclass
class Loss:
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


@dataclass
class Messages:
    sender: int
    receiver: int
    count: int
    bytes: int
    transfer: float  # seconds for one, once both sides are there
    location: str = ""


@dataclass
class Hotspot:
    """Where threads worked while others were idle, between two recorded calls."""

    location: str  # the call before, and the call after, as in a Loss
    other: str
    seconds: float  # of idleness
    stack: list[str]  # lines, outermost first
    branch: int  # where it leaves the calls that lead to parallel work
    beside: list[str]  # those calls, in the function where it does
    handed_out: bool = False  # in a task or a chunk


@dataclass
class Timeline:
    """Spans of work and waiting for display, thinned where a run has too many."""

    lane: list[int]
    start: list[float]
    stop: list[float]
    label: list[int]
    labels: list[tuple[str, str]]  # state and location


@dataclass
class TimeBreakdown:
    """Where the workers' time went in the judged region."""

    seconds: float
    lanes: list[str]
    busy: list[float]
    losses: list[Loss]
    messages: list[Messages] = field(default_factory=list)
    alone: list[float] = field(default_factory=list)  # each lane's work while no other had any
    worst: list[tuple[float, float, float]] = field(default_factory=list)  # start, stop, share lost
    place: str = ""  # the parallel construct with the most work
    timeline: Timeline | None = None


@dataclass
class Run:
    cell: Cell
    role: Role
    round: int
    started: float  # epoch seconds
    wall: float
    times: dict[str, float]  # by region, with a flat projection of what was skipped
    observed: dict[str, float] = field(default_factory=dict)  # the same, as far as it ran
    offsets: dict[str, float] = field(default_factory=dict)  # when each region began
    loops: list[Loop] = field(default_factory=list)
    ended_early: bool = False
    cut: bool = False  # the event log filled up
    threads_seen: int = 0
    peak_bytes: int = 0
    intruders: float = 0.0  # seconds that its threads waited for CPUs which other processes held
    energy: float | None = None
    frequency: str = ""
    rechecked: bool = False
    account: TimeBreakdown | None = None
    structure: dict[str, tuple[float, float]] = field(default_factory=dict)  # value and ceiling
    shares: dict[str, list[float]] = field(default_factory=dict)  # construct: work by thread number
    python_lines: dict[str, str] = field(default_factory=dict)  # see kernels/python_child/watcher.py
    hotspots: list[Hotspot] = field(default_factory=list)
    serial: int = 0

    @property
    def truncated(self) -> bool:
        return any(loop.truncated for loop in self.loops)


@dataclass(frozen=True)
class Truncation:
    """How one input's loops are cut short, at every count alike."""

    rate: float = 1.0
    own_count: bool = False  # pascal_paramount keeps the count in the source
    shifts: dict[int, int] = field(default_factory=dict)  # loop id: log2 of the block size
    rates: dict[int, float] = field(default_factory=dict)  # loop id: a rate of its own


@dataclass
class Hardware:
    cpu: str = ""
    architecture: str = ""
    cores: int = 0
    hostname: str = ""
    kernel: str = ""
    cache_bytes: int = 0  # the largest CPU cache


@dataclass
class Verdict:
    check: str
    outcome: Outcome
    message: str
    cell: Cell | None = None
    details: list[str] = field(default_factory=list)


@dataclass
class Sweep:
    name: str
    inputs: list[str]
    cells: list[Cell]  # the first has the fewest workers
    command: str = ""
    program: str = ""
    mpi: str = ""  # the launcher
    python: bool = False
    scaling: str = "strong"
    estimator: str = "auto"
    instrument: str = "auto"
    rate: str = "1"
    region: str | None = None
    gaps: bool = False
    idle: float = 0.0
    seed: int = 0
    root: str = ""  # locations are relative to it
    fingerprint: str = ""  # of the code that ran
    origin: str = ""  # its path
    toolchain: str = ""
    hardware: Hardware = field(default_factory=Hardware)
    truncations: dict[int, Truncation] = field(default_factory=dict)
    left_out: list[Cell] = field(default_factory=list)
    why_left_out: str = ""
    crowded: list[int] = field(default_factory=list)  # counts measured beyond the usable cores
    unjudged: dict[int, str] = field(default_factory=dict)  # workers: why such counts are not gated
    limits: dict[int, float] = field(default_factory=dict)  # workers: lowest efficiency allowed
    regions: dict[str, Region] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # files that findings point into
    reference: str = ""  # what it was compared with
    earlier: Sweep | None = None
    foreign: bool = False  # read from PaScal JSON
    counted: bool = True  # False: the file names no core counts

    @property
    def outcome(self) -> Outcome:
        return worst([verdict.outcome for verdict in self.verdicts])

    @property
    def judged_region(self) -> str:
        if self.region:
            return self.region
        return MARKED if any(MARKED in run.times for run in self.runs) else PROGRAM

    def baseline(self, cell: Cell) -> Cell:
        """The fewest workers, at the same input; under weak scaling, at the first."""
        fewest = self.cells[0] if self.cells else cell
        return fewest if self.scaling == "weak" else Cell(cell.input, fewest.ranks, fewest.threads)

    def keys(self, region: str) -> tuple[str, ...]:
        return tuple(keys_for(region, [PROGRAM, MARKED, *self.regions]))

    def no_such_region(self, region: str, cell: Cell) -> str:
        known = ", ".join([repr(PROGRAM), *region_ids(list(self.regions)).values()])
        return f"region {region} was not measured at {self.describe(cell)}. The regions are: {known}."

    def describe(self, cell: Cell) -> str:
        threads = f"{cell.threads} thread{'s' * (cell.threads != 1)}"
        ranks = f"{cell.ranks} rank{'s' * (cell.ranks != 1)}"
        counts = threads if not self.mpi else f"{ranks} x {threads}"
        return f"{counts}, input {self.inputs[cell.input] or '(none)'}"

    def tag(self, cell: Cell) -> str:
        """For names that other tools key on."""
        ranks, given = f"ranks={cell.ranks}," if self.mpi else "", self.inputs[cell.input]
        return f"{ranks}threads={cell.threads}" + (f",input={given}" if given else "")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


@dataclass
class Record:
    """One pytest run."""

    format: str = RECORD_FORMAT
    version: int = RECORD_VERSION
    created: float = 0.0
    name: str = ""
    commit: str = ""
    commit_time: float = 0.0
    subject: str = ""
    dirty: bool = False
    sweeps: list[Sweep] = field(default_factory=list)


SEVERITY: tuple[Outcome, ...] = ("error", "fail", "inconclusive", "pass")


def worst(outcomes: list[Outcome]) -> Outcome:
    return min(outcomes, key=SEVERITY.index, default="pass")


def natural_order(text: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", text)]


def region_ids(keys: list[str]) -> dict[str, str]:
    """Numeric dotted ids. OpenMP regions count in source order, from 1 or clear of the marks' ids."""
    paths = {key: key.partition("@") for key in keys}
    marks = [
        int(part)
        for path, _, _ in paths.values()
        for part in path.split(".")
        if re.fullmatch(r"\d{1,19}", part)
    ]
    first = (max(marks) // 1000 + 1) * 1000 + 1 if marks else 1
    places = sorted({place for _, _, place in paths.values() if place}, key=natural_order)
    numbers = {place: str(first + position) for position, place in enumerate(places)}
    ids = {key: ".".join(filter(None, (path, numbers.get(place)))) for key, (path, _, place) in paths.items()}
    return dict(sorted(ids.items(), key=lambda item: (item[1].startswith("p"), natural_order(item[1]))))


def keys_for(region: str, keys: list[str]) -> list[str]:
    """A plain id means that region wherever it was opened; a dotted one, in that place alone."""
    if region in (PROGRAM, MARKED):
        return [region] if region in keys else []
    ids = region_ids([key for key in keys if key not in (PROGRAM, MARKED)])
    return [key for key, dotted in ids.items() if region in (dotted, dotted.rpartition(".")[2])]
