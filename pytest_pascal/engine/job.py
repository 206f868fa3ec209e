"""One `pascal.run`, complete enough to be carried out on another machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from pytest_pascal.commits.counterparts import Reference
from pytest_pascal.model import Commit, Need, Sweep
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.model.target import Target
from pytest_pascal.private.start import Start
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.program import Kernel
from pytest_pascal.settings.measuring import Settings

Wanted = Callable[[Sweep], Sequence[Need]]


@dataclass(frozen=True)
class Job:
    name: str
    kernel: Kernel
    settings: Settings
    root: Path
    cache: Path
    cpus: frozenset[int] = frozenset()  # empty: whatever the process may use
    reference: Reference | None = None
    replay: bool = False  # record structural efficiency even where no verdict needs it
    explain: bool | None = None  # make the runs that a diagnosis needs; None: only after a failure
    gaps: bool = False
    idle: float = 0.0
    echo: bool = False
    accepted_by: str = ""  # the flag or trailer that makes its regressions pass
    deadline: float = math.inf  # of the total budget, by clock.now
    tests_left: int = 1  # that share what is left of it, this one too
    notes: tuple[str, ...] = ()
    target: Target | None = None  # that its setting names
    earlier: Sequence[Sweep] = ()  # by commit: those of another name, whose timed runs count for this one
    delivers: bool = True  # It leaves the real files as a plain run would.
    start: Start | None = None  # of several batch jobs; otherwise each experiment has its own


class Progress(Protocol):
    def update(self, text: str, news: bool = False) -> None:
        """`news` is always shown; other updates may be dropped."""


class Journal(Protocol):
    def keep(self, commit: Commit, header: Sweep, run: AnyRun) -> None:
        """Takes each run as it is made. `header` is the sweep without its runs."""


class Experiment(Protocol):
    """A job being carried out."""

    @property
    def sweep(self) -> Sweep | None:
        """Says what is finished, also after an error."""

    def run(self) -> None: ...

    def extend(self, wanted: Wanted) -> Sweep:
        """Makes further runs until no more are wanted, whatever the test's budget."""


class Backend(Protocol):
    def __call__(self, job: Job, progress: Progress) -> Experiment: ...


def in_one_batch(job: Job, batch: str) -> Job:
    """Has its commands built once for all jobs of the batch."""
    if isinstance(job.kernel, Command):
        job = replace(job, kernel=replace(job.kernel, batch=batch))
    if job.reference and isinstance(job.reference.kernel, Command):
        job = replace(
            job, reference=replace(job.reference, kernel=replace(job.reference.kernel, batch=batch))
        )
    return job
