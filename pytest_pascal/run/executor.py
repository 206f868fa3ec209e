"""What the engine asks of whatever runs programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pytest_pascal.model import Region, RunSpec
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.private.file_use import FileUse
from pytest_pascal.private.tree import Change
from pytest_pascal.shorten.readout import Course


@dataclass(frozen=True)
class Measurement:
    run: AnyRun
    regions: Mapping[str, Region] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    asked_truncated: bool = False
    course: Course = field(default_factory=Course)
    files: FileUse = field(default_factory=FileUse)
    whole: bool = False  # Nothing was left out, and it ended by itself.
    changes: Mapping[str, Change] = field(default_factory=dict)  # to the files, in its private view
    may_have_changed_more: bool = False  # had its view allowed it
    kept: Mapping[str, str] = field(default_factory=dict)  # where the files that it wrote now are
    lost: frozenset[str] = frozenset()  # files that it wrote, and that could not be kept
    why_no_turns: str = ""  # why pauses would falsify such a run's time
    unlocated: Sequence[str] = ()  # names whose printed times were not found among its readings of the clock


class NoTurns(Exception):
    """These runs cannot take turns. The message says why."""


class Executor(Protocol):
    def run(self, spec: RunSpec) -> Measurement:
        """Raises RunError where the program fails, and RunTimeout where it outlasts the spec's timeout.
        Raises MakeAgain where the run does not count, and NoPrivateRuns where only real ones can be made."""

    def run_by_turns(
        self, runs: Sequence[tuple[Executor, RunSpec]], evenly: bool, seconds: float
    ) -> list[Measurement | Exception]:
        """Makes runs of this executor and of others of its kind, one going at a time, and gives for each what
        `run` would give or raise. `evenly`: turns wait for CPUs that are equally fast and free. Those that
        are unfinished after `seconds` time out. Raises NoTurns."""

    def close(self) -> None: ...
