"""Gives another commit's tree the data that only the checkout has, and takes it back."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_pascal.commits.file_kinds import TOOL_FOLDER, is_build_folder, is_code
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.errors import BuildError
from pytest_pascal.files import locked, write_atomically

LARGEST_COPIED = 4 << 20  # bytes; a larger file is linked
# What is lent before a run shows that it is needed. Copying this much takes about a tenth of a second.
MOST_FILES_AHEAD, MOST_BYTES_AHEAD = 1000, 32 << 20
FOLDER = "folder"


def _stamp(path: str | Path, follow_symlinks: bool = True) -> str:
    try:
        status = os.stat(path, follow_symlinks=follow_symlinks)
    except OSError:
        return "missing"
    return FOLDER if os.path.isdir(path) else f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Loans:
    """What a commit's tree has been lent. The list is kept beside the tree, which may outlast this run."""

    def __init__(self, listed: dict[str, list[str]]) -> None:
        self.listed = listed  # For each copy: its original, the original's stamp and its own.

    def __contains__(self, copy: Path) -> bool:
        return str(copy) in self.listed

    def lend(self, original: Path, copy: Path, may_link: bool = True) -> None:
        if not copy.parent.exists():
            self.lend(original.parent, copy.parent)
        stamp = _stamp(original)
        try:
            if original.is_dir():
                copy.mkdir()
            elif may_link and original.stat().st_size > LARGEST_COPIED:
                copy.symlink_to(original.resolve())
            else:
                shutil.copy2(original, copy)
        except OSError as error:
            with contextlib.suppress(OSError):
                copy.unlink()
            raise BuildError(f"{original} cannot be given to that commit: {error.strerror}") from None
        self.listed[str(copy)] = [str(original), stamp, _stamp(copy, follow_symlinks=False)]

    def outdated(self) -> list[str]:
        """Links are among them: the next test may write to a file that this one only reads."""
        return [
            copy
            for copy, (original, *stamps) in self.listed.items()
            if os.path.islink(copy) or stamps != [_stamp(original), _stamp(copy, follow_symlinks=False)]
        ]

    def take_back(self, copies: Iterable[str]) -> None:
        for copy in sorted(copies, reverse=True):  # A folder comes after its files.
            remove = os.rmdir if self.listed.pop(copy)[-1] == FOLDER else os.unlink
            with contextlib.suppress(OSError):
                remove(copy)


@contextlib.contextmanager
def loans_of(home: Path) -> Iterator[Loans]:
    file = home / "lent.json"
    with locked(home / "lent.lock"):
        loans = Loans(json.loads(file.read_text()) if file.exists() else {})
        try:
            yield loans
        finally:
            write_atomically(file, json.dumps(loans.listed))


def take_back_data(home: Path) -> None:
    with loans_of(home) as loans:
        loans.take_back(loans.listed)


def lend_data(relocation: Relocation, cwd: Path, named: Iterable[Path] = ()) -> None:
    """Lends the `named` files, and the small data files nearest to `cwd`, which is a folder of today's.

    commits/same_data.py lends the rest, once a run has asked for it."""
    with loans_of(relocation.home) as loans:
        loans.take_back(loans.outdated())
        for file in named:
            if not os.path.lexists(copy := relocation.path(file)):
                loans.lend(file, copy)
        room = MOST_BYTES_AHEAD
        for _, (original, copy) in zip(
            range(MOST_FILES_AHEAD), _lacking(relocation, cwd, loans), strict=False
        ):
            with contextlib.suppress(OSError, BuildError):  # A file that cannot be read is no run's input.
                size = original.stat().st_size
                if size <= min(room, LARGEST_COPIED) and _is_lent_ahead(original, relocation):
                    room -= size
                    if copy not in loans:
                        loans.lend(original, copy)


def _is_lent_ahead(path: Path, relocation: Relocation) -> bool:
    return path.is_dir() or (path.is_file() and not is_code(path) and not relocation.is_fresh(path))


def _lacking(relocation: Relocation, cwd: Path, loans: Loans) -> Iterator[tuple[Path, Path]]:
    """Gives today's files and folders that the commit has none of its own for, breadth first."""
    tops = [top for top in (cwd, *relocation.outside, relocation.source) if relocation.path(top) != top]
    waiting = collections.deque((top, relocation.path(top)) for top in dict.fromkeys(tops))
    while waiting:
        folder, there = waiting.popleft()
        if not folder.is_dir() or not there.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
            continue
        for name in sorted(os.listdir(folder)):
            original, copy = folder / name, there / name
            is_folder = os.path.isdir(original)
            if TOOL_FOLDER.fullmatch(name) or (is_folder and not _may_hold_data(original, relocation)):
                continue
            if copy in loans or not os.path.lexists(copy):
                if is_folder and is_build_folder(original):
                    continue
                yield original, copy
            if is_folder and original not in tops and not copy.is_symlink():
                waiting.append((original, copy))


def _may_hold_data(folder: Path, relocation: Relocation) -> bool:
    leads_back = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    holds_copies = relocation.home.is_relative_to(folder) or relocation.workshop.is_relative_to(folder)
    return not (leads_back or holds_copies or relocation.in_environment(folder))
