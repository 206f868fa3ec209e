"""A run: what is asked for, and what came of it."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, get_args

from msgspec import Struct, field

from pytest_pascal.model.breakdown import Hotspot, TimeBreakdown
from pytest_pascal.model.cell import Cell
from pytest_pascal.model.loops import Loop, Truncation
from pytest_pascal.model.output import Output
from pytest_pascal.model.profile import Profile
from pytest_pascal.model.regions import PROGRAM
from pytest_pascal.model.replay import Replay
from pytest_pascal.model.survey import Cut
from pytest_pascal.settings.measuring import MAX_REPETITIONS

# Rounds that are not among a test's repetitions are numbered from here. PaScal JSON leaves them out.
FIRST_EXTRA_ROUND = MAX_REPETITIONS
# Rounds after the verdict are numbered from here. They explain its figures, and leave them as they were.
FIRST_LATE_ROUND = 2 * MAX_REPETITIONS
DISTURBED = 0.05  # A machine that costs each of a run's CPUs this share of its time is unfit to measure on.


class Traits(NamedTuple):
    essential: bool = False  # its failure is the program's; any other kind is just given up
    whole: bool = False  # never cut short
    copies: bool = False  # independent copies of the baseline, side by side on the cell's CPUs
    one_cpu: bool = False  # all threads take turns on one, and their waits for it are recorded
    stack_samples: bool = False


class RunKind(enum.Enum):
    TIMED = "timed"
    FULL = "full"
    REPLAY = "structure"
    CONTROL = "control"
    PROFILE = "lines"
    SURVEY = "survey"
    CALIBRATION = "pilot"  # never asked for: a timed run that a later one has superseded

    @property
    def traits(self) -> Traits:
        return TRAITS[self]

    def __str__(self) -> str:
        return self.name.lower()


TRAITS = {
    RunKind.TIMED: Traits(essential=True),
    RunKind.FULL: Traits(essential=True, whole=True),
    RunKind.SURVEY: Traits(essential=True, whole=True),
    RunKind.REPLAY: Traits(one_cpu=True),
    RunKind.CONTROL: Traits(copies=True),
    RunKind.PROFILE: Traits(stack_samples=True),
    RunKind.CALIBRATION: Traits(),
}


class Commit(enum.IntEnum):
    TESTED = 0
    REFERENCE = 1


class RunSpec(Struct, frozen=True):
    """One run to make. The engine fills in the fields after `commit`."""

    cell: Cell
    kind: RunKind
    commit: Commit = Commit.TESTED
    round: int = 0
    truncation: Truncation = field(default_factory=Truncation)
    timeout: float = math.inf
    timeout_reason: str = ""
    fewest_blocks: int = 1
    copies_of: Cell | None = None
    hooks: bool = True  # False: they count threads, and record no calls
    breakdown: bool = False
    surveys: bool = False  # it keeps totals of its progress points, and lists the files that it uses
    counts_items: bool = False  # in that survey, such as tasks and bytes
    survey_seconds: float = math.inf  # after which a survey ends
    cut: Cut | None = None
    lists_files: bool = False  # those that it reads and writes
    keeps_files: bool = False  # those that it has written, if it turns out to be whole
    real: bool = False  # It is made on the real files, and not in private.
    likely_seconds: float = 0.0  # Turns are as long as makes the runs of a round end together.
    likely_bytes: int = 0
    whole_output: bool = False  # keep it however large it is
    # The baseline mostly does, so sleeps stand for work. A replay run cannot tell: with many threads,
    # starting some fills the sleeps of the others.
    sleeps: bool = False

    @property
    def counts_queueing(self) -> bool:
        return self.kind is RunKind.TIMED or self.kind.traits.copies

    @property
    def is_thinned(self) -> bool:
        return bool(self.cut and self.cut.thinning)

    def __hash__(self) -> int:
        return hash((self.cell, self.kind, self.commit, self.round))


class Need(NamedTuple):
    """Runs that a check or a diagnosis asks for, and that are of use only together. They are made once in
    each round, until there are `most` of the first. Up to `least` are made whatever the budget."""

    runs: tuple[RunSpec, ...]
    most: float = math.inf
    least: int = 0


class Run(Struct, frozen=True, tag_field="role"):
    """What every kind of run measures."""

    kind: ClassVar[RunKind]
    cell: Cell
    round: int
    started: float  # epoch seconds
    wall: float
    times: Mapping[str, float]  # by region, with a flat projection of what was skipped
    observed: Mapping[str, float] = {}  # the same, as far as it ran
    offsets: Mapping[str, float] = {}  # when each region began
    loops: Sequence[Loop] = ()
    ended_early: bool = False
    log_full: bool = field(name="cut", default=False)
    threads_seen: int = 0
    peak_bytes: int = 0
    # Seconds that its threads waited for CPUs which other processes held.
    contention: float = field(name="intruders", default=0.0)
    energy: float | None = None
    breakdown: TimeBreakdown | None = field(name="account", default=None)
    queued: float = 0.0  # as `contention`, with the waits behind its own threads
    truncation: Truncation | None = None  # its input's, at the time
    hooks: bool = True
    surveyed: bool = False
    hook_cost: float = 0.0  # the share of its time that the hooks are reckoned to have taken
    memory: int = 0  # peak bytes of all its processes together; 0 where that is not known
    cpu: float = 0.0  # seconds, of all its processes
    told_truncated: bool = False  # it called truncated(), and so may have skipped its own checks
    output: Output | None = None
    threads_started: int = 0  # in all; `threads_seen` counts those at one time
    by_turns: bool = False  # with the other runs of its round. Its pauses are in none of its times.
    # The share of its time in which one of its CPUs had half the speed of its round's fastest, or was wanted
    # by another process. A lesser loss counts for less. None where turns did not wait for even CPUs.
    uneven: float | None = None
    latency: float | None = None  # seconds for a cache line to pass between two CPUs of its round
    crowding: float | None = None  # the gauge's time on all its CPUs at once, over that on one alone

    @property
    def truncated(self) -> bool:
        return any(loop.truncated for loop in self.loops)

    @property
    def skipped_seconds(self) -> float:
        return self.times[PROGRAM] - (self.observed or self.times)[PROGRAM]

    @property
    def sleeps(self) -> bool:
        """Says whether it sleeps for most of its time."""
        asleep = self.wall - self.cpu - self.queued
        return self.cpu > 0 and 2 * asleep > (self.observed or self.times)[PROGRAM]

    @property
    def disturbed(self) -> bool:
        return self.contended_share > DISTURBED * self.cell.workers or bool(self.lost_to_uneven_cpus)

    @property
    def lost_to_uneven_cpus(self) -> float:
        """Gives the most of its time that they may have cost, if that matters. A slow CPU has half speed."""
        lost = (self.uneven or 0.0) / 2
        return lost if lost > DISTURBED and self.cell.workers > 1 else 0.0

    @property
    def timed_share(self) -> float:
        """Gives the share of its length that is timed.

        A launcher's start and Python's imports are not timed."""
        return min((self.observed or self.times)[PROGRAM] / self.wall, 1.0) if self.wall else 1.0

    @property
    def contended_share(self) -> float:
        timed = (self.observed or self.times)[PROGRAM]
        return self.contention / timed if timed else 0.0

    def starts_threads_in_turns(self, baseline: Run) -> bool:
        """Says whether it starts more threads than the baseline, but has no more at one time."""
        return self.threads_started > baseline.threads_started and self.threads_seen == baseline.threads_seen

    def as_a(self, kind: RunKind, **own: Any) -> AnyRun:
        """Gives a run of another kind with the same measurements, and with that kind's `own` fields."""
        return RUN_TYPES[kind](*(getattr(self, name) for name in Run.__struct_fields__), **own)


class TimedRun(Run, frozen=True, tag=RunKind.TIMED.value):
    kind = RunKind.TIMED


class FullRun(Run, frozen=True, tag=RunKind.FULL.value):
    kind = RunKind.FULL


class SurveyRun(Run, frozen=True, tag=RunKind.SURVEY.value):
    kind = RunKind.SURVEY


class ControlRun(Run, frozen=True, tag=RunKind.CONTROL.value):
    kind = RunKind.CONTROL


class CalibrationRun(Run, frozen=True, tag=RunKind.CALIBRATION.value):
    kind = RunKind.CALIBRATION


class ReplayRun(Run, frozen=True, tag=RunKind.REPLAY.value):
    kind = RunKind.REPLAY
    # By region: the replay's efficiency, and the most that it could be.
    bounds: Mapping[str, tuple[float, float]] = field(name="structure", default_factory=dict)
    shares: Mapping[str, Sequence[float]] = {}  # for each construct, the work by thread number
    replay: Replay | None = None


class ProfileRun(Run, frozen=True, tag=RunKind.PROFILE.value):
    kind = RunKind.PROFILE
    python_lines: Mapping[str, str] = {}  # Its keys are in model/profile.py.
    hotspots: Sequence[Hotspot] = ()
    profile: Profile | None = None


AnyRun = TimedRun | FullRun | SurveyRun | ControlRun | CalibrationRun | ReplayRun | ProfileRun
RUN_TYPES: dict[RunKind, type[AnyRun]] = {each.kind: each for each in get_args(AnyRun)}


class Abandoned(Struct, frozen=True):
    """A kind of run that could not be made at a cell."""

    cell: Cell
    kind: RunKind
    why: str
    crashed: bool = False
