"""What an entry of the catalogue says, and making one ready to run."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.field.install import Installed, Package


@dataclass(frozen=True)
class Command:
    """A command line, in which `__nt__` stands for the thread count."""

    line: str

    @property
    def words(self) -> list[str]:
        return shlex.split(self.line)


@dataclass(frozen=True)
class MpiCommand(Command):
    """Counts are ranks of Open MPI.

    The plugin times from MPI_Init to MPI_Finalize. So a plain run is taken less one of `empty`, a command
    that starts and ends the same program and does nothing between.
    """

    empty: str


@dataclass(frozen=True)
class Call:
    """Python statements that may use `threads`, `size` and `np`. The imports are not timed."""

    imports: str
    statements: tuple[str, ...]

    def module(self) -> str:
        body = "".join(f"    {statement}\n" for statement in self.statements)
        return f"import numpy as np\n{self.imports}\n\n\ndef kernel(threads, size):\n{body}"


@dataclass(frozen=True)
class Program:
    name: str
    runtime: str
    package: Package
    binary: str  # a pattern under the installed root, for the file that holds the parallel code
    run: Command | Call
    write_input: Callable[[Path, int], None]
    short: int  # the size that takes about 1 s on one thread
    long: int | None = None  # 20 s or more, for a program that iterates


@dataclass(frozen=True)
class Workload:
    """A program that is installed, with the input of one size in its folder."""

    program: Program
    size: int
    installed: Installed
    folder: Path


def prepare(program: Program, size: int, cache: Path, folder: Path) -> Workload:
    cache.mkdir(parents=True, exist_ok=True)
    installed = program.package.install(cache)
    program.write_input(folder, size)
    if isinstance(program.run, Call):
        (folder / "field_kernel.py").write_text(program.run.module())
    return Workload(program, size, installed, folder)
