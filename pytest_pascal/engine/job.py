"""One `pascal.run`, complete enough to be carried out on another machine."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pytest_pascal.kernels.program import Kernel
from pytest_pascal.model import Cell, Role, Run, Sweep
from pytest_pascal.settings.measuring import Settings


@dataclass(frozen=True)
class Reference:
    """What to compare with: another commit's kernel, to be measured too, or a stored sweep."""

    reference: str
    kernel: Kernel | None = None
    root: Path | None = None
    cache: Path | None = None
    sweep: Sweep | None = None
    absent: str = ""  # why there is neither


@dataclass(frozen=True)
class Job:
    name: str
    kernel: Kernel
    settings: Settings
    root: Path
    cache: Path
    cpus: frozenset[int] = frozenset()  # empty: whatever the process may use
    earlier: Reference | None = None
    replay: bool = False  # record structural efficiency even where no verdict needs it
    explain: bool | None = None  # make the runs that a diagnosis needs; None: only after a failure
    gaps: bool = False
    idle: float = 0.0
    echo: bool = False


class Progress(Protocol):
    def update(self, text: str, news: bool = False) -> None:
        """`news` is always shown; other updates may be dropped."""


class Journal(Protocol):
    def keep(self, side: int, sweep: Sweep, changed: list[Run]) -> None:
        """Called whenever runs are made or change their role."""


class Experiment(Protocol):
    """A job being carried out. `sweeps` holds what is finished, also after an error: this commit's,
    and then the other's if it was measured."""

    sweeps: list[Sweep]

    def run(self) -> None: ...

    def probe(self, cell: Cell, roles: tuple[Role, ...], times: int) -> None:
        """Makes further runs, until there are `times` of each role."""


class Backend(Protocol):
    def __call__(self, job: Job, progress: Progress) -> Experiment: ...
