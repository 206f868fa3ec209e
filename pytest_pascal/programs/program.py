"""A kernel says what to measure. Prepared on the machine that runs it, it becomes a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from pytest_pascal.errors import BuildError
from pytest_pascal.programs.mpi import Mpi
from pytest_pascal.programs.servers import Servers
from pytest_pascal.settings.inputs import input_arguments
from pytest_pascal.settings.measuring import Settings


@dataclass(frozen=True)
class Program:
    name: str
    argv: tuple[str, ...]
    cwd: Path
    fingerprint: str
    origin: str
    toolchain: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    mpi: Mpi | None = None
    python: bool = False
    arguments: Callable[[object, int], list[str]] = input_arguments
    exit_codes: tuple[int, ...] = (0,)
    thread_check: bool = True
    servers: Servers | None = None  # of a Python kernel, whose runs are forks
    own_folders: Callable[[], list[Path]] = list  # through which its runs and the plugin exchange files

    stdin: Path | None = None

    def under(self, settings: Settings) -> Program:
        """Adds what counts as a good run.

        A Python kernel's status is the worker's, and only tells of an exception."""
        exit_codes = (0,) if self.python else settings.exit_codes
        return replace(self, exit_codes=exit_codes, thread_check=settings.thread_check)


@runtime_checkable
class Kernel(Protocol):
    def prepare(self, cache: Path, mpi: bool) -> Program:
        """`mpi`: ranks were asked for."""

    def identity(self) -> str:
        """Says what it is, in words, without building it."""


@dataclass(frozen=True)
class Unavailable:
    """A kernel that cannot be had at some commit. It says why when its turn comes."""

    name: str
    error: BuildError

    def prepare(self, cache: Path, mpi: bool) -> Program:
        raise self.error

    def identity(self) -> str:
        return self.name
