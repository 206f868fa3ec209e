"""What every way of making a run private has in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_pascal.errors import MakeAgain
from pytest_pascal.private.file_use import FileUse
from pytest_pascal.private.tree import Change, Entry

NATIVE = Path(__file__).resolve().parent.parent / "_native"
VIEW, GUARD = "PASCAL_VIEW", "PASCAL_GUARD"  # variables that the supervisor reads


class Unsuitable(Exception):
    """This way is forbidden here, or would change what the program does. The message says why."""


class Adapted(MakeAgain):
    """The run has shown how its view must be prepared."""


@dataclass(frozen=True)
class Confinement:
    """What a process needs to be started in a view."""

    env: Mapping[str, str] = field(default_factory=dict)
    descriptors: Sequence[int] = ()
    redirect: Callable[[str], str] = str  # from a word that may name a real path to one for the view


UNCONFINED = Confinement()


@dataclass(frozen=True)
class Outcome:
    """What is known of a run once it has ended."""

    use: FileUse
    seconds: float = 0.0
    complaint: str = ""  # how it failed and what it printed, if it did


class View(Protocol):
    """The files of one run, or of one Python server."""

    confinement: Confinement
    sees_everything: bool  # Even without the hooks, no change that the run tried goes unnoticed.

    @property
    def shares_temporary_files(self) -> bool:
        """Says whether a run beside this one would have seen files that it made."""

    def changes(self, outcome: Outcome) -> dict[str, Change]:
        """Gives what the run has changed. Raises Unsuitable or Adapted where the run must not count."""

    def place(self, path: str) -> str:
        """Gives where this process finds what the run wrote to that path, or nothing if that is gone."""

    def close(self) -> None: ...


class RealFiles:
    """The view of a run whose changes are meant to stay."""

    confinement, sees_everything, shares_temporary_files = UNCONFINED, True, True

    def changes(self, outcome: Outcome) -> dict[str, Change]:
        return {}

    def place(self, path: str) -> str:
        return path

    def close(self) -> None:
        pass


class Way(Protocol):
    @property
    def serves_forks(self) -> bool:
        """Says whether a fork of a process in one view can be given a view of its own."""

    def view(self, start: Mapping[str, Entry], traces: str, parent: View | None = None) -> View:
        """`start`: what differs from the real files. `parent`: that of the server that forks the run."""

    def close(self) -> None: ...
