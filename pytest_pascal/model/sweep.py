"""A plan with its runs and verdicts, and the record that holds those of one pytest run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from pytest_pascal.model.cell import Cell
from pytest_pascal.model.loops import Loop, Truncation
from pytest_pascal.model.plan import Plan
from pytest_pascal.model.regions import BUILT_IN, LOOP, MARKED, PROGRAM, Region, keys_for, region_ids
from pytest_pascal.model.runs import Abandoned, AnyRun, ProfileRun, ReplayRun, TimedRun
from pytest_pascal.model.survey import MainLoop
from pytest_pascal.model.verdict import Outcome, Verdict, worst

RECORD_FORMAT = "pytest-pascal-record"
RECORD_VERSION = 4  # store/migration/ brings older ones up to it


class State(Plan, frozen=True):
    """What the runs so far have settled about how the others are made."""

    truncations: Mapping[int, Truncation] = {}  # by input
    main_loops: Mapping[int, MainLoop] = {}  # by input
    surveyed_loops: Mapping[int, Sequence[Loop]] = {}  # by input: its marked loops in each survey
    steps_only: bool = False  # It never ran whole, so there is no total time.
    unchecked_steps: Sequence[int] = ()  # inputs whose baseline never ran whole, so it may take other steps
    cached_surveys: Sequence[int] = ()  # inputs
    counts_surveys: bool = False  # Surveys that were made together are a round. Older records left them out.
    timed_without_hooks: bool = False  # Recording its calls costs too much.
    names: Sequence[str] = ()  # It has only found that its program reports these. Each gets a sweep.
    unlocated: Sequence[str] = ()  # reported names whose part of the run is not known, and so has no bound
    out_of_time: bool = False  # The total budget ended it sooner than its own would have.


class Results(State, frozen=True):
    """What was measured."""

    regions: Mapping[str, Region] = {}
    runs: Sequence[AnyRun] = ()
    abandoned: Sequence[Abandoned] = ()

    @property
    def timed_runs(self) -> list[TimedRun]:
        return [run for run in self.runs if isinstance(run, TimedRun)]

    @property
    def replay_runs(self) -> list[ReplayRun]:
        return [run for run in self.runs if isinstance(run, ReplayRun)]

    @property
    def profile_runs(self) -> list[ProfileRun]:
        return [run for run in self.runs if isinstance(run, ProfileRun)]

    @property
    def has_marked_cuts(self) -> bool:
        return any(run.truncated and MARKED in run.times for run in self.runs)

    @property
    def judged_region(self) -> str:
        if self.region:
            return self.region
        return MARKED if any(MARKED in run.times for run in self.runs) else PROGRAM

    def crash(self, cell: Cell) -> str:
        """Says how the cell's replay run crashed, if it did."""
        return next((each.why for each in self.abandoned if each.crashed and each.cell == cell), "")

    def keys(self, region: str) -> tuple[str, ...]:
        return tuple(keys_for(region, [*BUILT_IN, *self.regions]))


class Sweep(Results, frozen=True):
    """Results with all that is said about them, and with what they were compared with."""

    verdicts: Sequence[Verdict] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    why_whole: Mapping[int, str] = {}  # by input: why the rate does not cut it
    why_in_sequence: str = ""  # why its runs could not take turns
    sources: Mapping[str, str] = {}  # files that findings point into
    repeat: str = ""  # the shell command that runs its test again
    reference_name: str = field(name="reference", default="")
    is_same_code: bool = False  # The reference was not measured, since it has the same code and data.
    reference: Sweep | None = field(name="earlier", default=None)

    @property
    def outcome(self) -> Outcome:
        return worst(verdict.outcome for verdict in self.verdicts)

    def no_such_region(self, region: str, cell: Cell) -> str:
        known = ", ".join(
            [
                repr(PROGRAM),
                *([repr(LOOP)] if self.main_loops else []),
                *(self._named(key, dotted) for key, dotted in region_ids(list(self.regions)).items()),
            ]
        )
        return f"region {region} was not measured at {self.describe(cell)}. The regions are: {known}."

    def _named(self, key: str, dotted: str) -> str:
        region = self.regions[key]
        if region.is_reported:
            return repr(region.file)
        return f"{dotted} ({region.place})" if "@" in key and region.start_line else dotted

    def without_outputs(self) -> Sweep:
        """For whatever outlives the test: an output can be large, or private."""
        runs = [replace(run, output=None) if run.output else run for run in self.runs]
        return replace(self, runs=runs, reference=self.reference and self.reference.without_outputs())

    def with_notes(self, *texts: str) -> Sweep:
        return replace(self, notes=list(dict.fromkeys([*self.notes, *texts])))

    def with_warnings(self, *texts: str) -> Sweep:
        return replace(self, warnings=list(dict.fromkeys([*self.warnings, *texts])))


class Record(Struct, frozen=True):
    """One pytest run."""

    format: str = RECORD_FORMAT
    version: int = RECORD_VERSION
    created: float = 0.0
    name: str = ""
    commit: str = ""
    commit_time: float = 0.0
    subject: str = ""
    dirty: bool = False
    sweeps: Sequence[Sweep] = ()
