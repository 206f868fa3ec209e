"""Sees to it that two commits' runs read the same data, by what their first runs tried to read."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path

from pytest_pascal import git
from pytest_pascal.commits.file_kinds import TOOL_FOLDER, is_binary, is_code
from pytest_pascal.commits.kernels import relocation_of
from pytest_pascal.commits.lending import loans_of
from pytest_pascal.commits.outside import TMP_PATH
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.errors import BuildError, RunError
from pytest_pascal.model import Cell
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.process import run_tool
from pytest_pascal.programs.program import Kernel


@dataclass
class FilesUsed:
    """What one commit's runs have read and written so far, as real paths."""

    kernel: Kernel
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    cells: set[Cell] = field(default_factory=set)  # whose timed runs are among them


class SameData:
    def __init__(self) -> None:
        self._compared = 0, 0

    def align(self, tested: FilesUsed, other: FilesUsed, other_has_failed: bool = False) -> bool:
        """Gives True if the other commit was lent data that it lacked, and its runs are to be made again.

        Raises a PascalError where it cannot be compared."""
        reads = len(tested.read), len(other.read)
        # A file that only a later input reads would seem to be read by one side alone.
        if not other_has_failed and (tested.cells != other.cells or reads == self._compared):
            return False
        self._compared = reads
        return align_data(tested.read, other.read, other.kernel, tested.kernel, tested.written)


def check_own_tree(tested: FilesUsed, root: str) -> None:
    """Refuses a program that writes outside its own tree, where nothing can confine the other commit."""
    for path in sorted(filter(os.path.isfile, tested.written)):
        if not path.startswith(f"{os.path.realpath(root)}/"):
            raise RunError(f"it could change {path}, which this system cannot keep private")


@dataclass(frozen=True)
class _Side:
    """Its methods take a file by the path that it has today."""

    read: Set[str]
    relocation: Relocation | None  # The checkout itself has none.

    def path(self, file: Path) -> Path:
        return self.relocation.path(file) if self.relocation else file

    def files(self) -> set[Path]:
        paths = set(map(Path, self.read))
        return set(map(self.relocation.origin, paths)) if self.relocation else paths

    def tried(self, file: Path) -> bool:
        return os.path.realpath(self.path(file)) in self.read

    def has_in_git(self, file: Path) -> bool:
        if self.relocation:
            return self.path(file) in self.relocation.namesakes.get(self.path(file).name, ())
        return is_in_git(file)


def is_in_git(file: Path) -> bool:
    listing = ["git", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", file.name]
    return run_tool(listing, file.parent, git.environment()).ok


def align_data(
    tested_read: Set[str],
    other_read: Set[str],
    other: Kernel,
    tested: Kernel | None = None,
    tested_written: Set[str] = frozenset(),
) -> bool:
    """Lends the other commit the data that it lacks. If there was any, its runs must be made again.

    The sets hold real paths, also of missing files, from runs of the same inputs. `tested` matters where
    it runs in a copy too. Raises BuildError where the two sides cannot be made alike."""
    relocation = relocation_of(other)
    if not relocation:
        return False
    _refuse_shared_binaries(
        tested_read & other_read, relocation, isinstance(other, Command) and bool(other.build)
    )
    now, then = _Side(tested_read, relocation_of(tested)), _Side(other_read, relocation)
    files = [
        file
        for file in sorted(now.files() | then.files())
        if _is_data(file, relocation) and os.path.realpath(now.path(file)) not in other_read
    ]
    # What today's run has just left behind was no input of it.
    files = [file for file in files if not (str(file) in tested_written and relocation.is_fresh(file))]
    lent = False
    for side in (now, then):
        if side.relocation:
            lent |= _lend(files, side.relocation, now, tested_written)
    if lent:
        return True
    with loans_of(relocation.home) as loans:
        for file in files:
            if difference := _difference(file, now, then, relocation, then.path(file) in loans):
                name = file.relative_to(relocation.source) if file.is_relative_to(relocation.source) else file
                raise BuildError(f"the two commits would not read the same data: {name} {difference}")
    return False


def _is_data(file: Path, relocation: Relocation) -> bool:
    then = relocation.path(file)
    if then == file or relocation.is_shared(file):
        return False
    inner = file.relative_to(relocation.source) if file.is_relative_to(relocation.source) else file
    found = [path for path in (file, then) if os.path.isfile(path)]
    return bool(found) and not any(map(is_code, found)) and not any(map(TOOL_FOLDER.fullmatch, inner.parts))


def _lend(files: list[Path], relocation: Relocation, now: _Side, written: Set[str]) -> bool:
    lacking = [
        file
        for file in files
        if file.is_file() and not relocation.is_fresh(file) and not os.path.lexists(relocation.path(file))
    ]
    with loans_of(relocation.home) as loans:
        for file in lacking:  # A run would write through a link.
            is_written = os.path.realpath(now.path(file)) in written
            loans.lend(file, relocation.path(file), may_link=not is_written)
    return bool(lacking)


def _difference(file: Path, now: _Side, then: _Side, relocation: Relocation, is_lent: bool) -> str:
    """Says how a file differs, if that matters."""
    ours, theirs = now.path(file), then.path(file)
    if not now.tried(file):
        return ""
    if not then.tried(file):
        if is_lent and ours.is_file() and not now.has_in_git(file):
            return "is not in git, and only today's program reads it. Remove it, or add it to git."
        return ""
    if not theirs.is_file():
        return "is made by today's build, and that commit looks for it in vain"
    if not ours.is_file():
        is_own_output = not then.has_in_git(file) and relocation.is_fresh(theirs)
        return "" if is_own_output else "is there, and today's program looks for it in vain"
    if is_lent or filecmp.cmp(ours, theirs, shallow=False):
        return ""
    each_sides_build_made_it = not then.has_in_git(file) and not now.has_in_git(file)
    return "" if each_sides_build_made_it else "has changed since"


def _refuse_shared_binaries(shared: Set[str], relocation: Relocation, has_build: bool) -> None:
    """Refuses a binary that both commits would run.

    A script or a makefile may name a place that no argument shows."""
    for file in map(Path, sorted(shared)):
        if relocation.is_shared(file) or relocation.in_environment(file) or not is_binary(file):
            continue
        if relocation.holds(file) or TMP_PATH.search(str(file)) or (has_build and relocation.is_fresh(file)):
            raise BuildError(
                f"{file} is today's build, and both commits would run it. "
                "Build it inside the repository, or give its path in both build= and the command."
            )
