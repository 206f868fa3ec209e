"""Folders outside the repository that a `build=` line builds in. Another commit gets its own copy of each."""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pytest_pascal.commits.file_kinds import TOOL_FOLDER, is_build_folder, is_code, is_compiled
from pytest_pascal.commits.lending import LARGEST_COPIED
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.errors import BuildError
from pytest_pascal.files import digest

PATH = re.compile(r"(?:^(?:-\w)?|(?<=[=,:]))((?:/|\.\./)[^,:]*)")
TMP_PATH = re.compile(r"/pytest-of-[^/]+/pytest-\d+/.")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys")
# The time of a file that was copied in. It is older than any source, so make replaces it if it can.
LONG_AGO = 1_000_000_000


def _words(text: str) -> list[str]:
    """Gives the text as one word, and as a shell would split it."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with contextlib.suppress(ValueError):
        return [text, *lexer]
    return [text]


def named_paths(texts: Iterable[str], cwd: Path) -> Iterator[tuple[Path, bool]]:
    """Gives the absolute paths and those that lead upwards, each with whether it is a compiler's output."""
    previous = ""
    for word in (word for text in texts for word in _words(text)):
        for name in PATH.findall(word):
            path = Path(os.path.normpath(cwd / name))
            if " " not in name or os.path.isdir(path.parent):
                yield path, previous == "-o" or word == f"-o{name}"
        previous = word


def _is_common(folder: Path, relocation: Relocation) -> bool:
    """Says whether it holds much besides one build."""
    common = (relocation.source, relocation.workshop, Path.home(), Path(tempfile.gettempdir()), Path("/tmp"))
    return any(each.is_relative_to(folder.resolve()) for each in common)


def build_places(
    texts: Iterable[str], cwd: Path, program: Path | None, relocation: Relocation
) -> Iterator[Path]:
    """`texts`: a build's words and variables. `program`: what it must make for the commits to differ."""
    for path, is_output in [(cwd, True), *named_paths(texts, cwd)]:
        is_system = any(map(path.is_relative_to, SYSTEM_FOLDERS))
        if is_system or relocation.holds(path) or relocation.in_environment(path):
            continue
        if is_output or TMP_PATH.search(str(path)) or (program and program.is_relative_to(path)):
            folder = next(filter(os.path.isdir, (path, *path.parents)))
            place = path if _is_common(folder, relocation) else folder
            if not _is_common(place, relocation):
                yield place


def with_copies_of(places: Iterable[Path], relocation: Relocation) -> Relocation:
    copies: dict[Path, Path] = {}
    for place in sorted(places):
        if not any(map(place.is_relative_to, copies)):
            copies[place] = relocation.workshop / "outside" / digest(place)[:16] / place.name
            try:
                _fill(copies[place], place, relocation)
            except OSError as error:
                raise BuildError(f"{place} cannot be copied for that commit's build: {error}") from None
    return replace(relocation, outside=copies)


def _fill(copy: Path, place: Path, relocation: Relocation) -> None:
    """Fills a copy with what the test has put there for the build, and without what today's build made."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    for file in list(copy.rglob("*")):
        if file.is_file() and file.stat().st_mtime == LONG_AGO:
            file.unlink()
    for folder, inner, names in os.walk(place):
        there = copy / Path(folder).relative_to(place)
        there.mkdir(exist_ok=True)
        if is_build_folder(Path(folder)):
            inner.clear()
            continue
        inner[:] = [name for name in inner if not TOOL_FOLDER.fullmatch(name)]
        inner[:] = [name for name in inner if not relocation.in_environment(Path(folder, name))]
        for file in (Path(folder, name) for name in names if not os.path.lexists(there / name)):
            if file.is_file() and file.stat().st_size <= LARGEST_COPIED and not is_compiled(file):
                shutil.copy(_as_it_was(file, relocation), there / file.name)
                os.utime(there / file.name, (LONG_AGO, LONG_AGO))


def _as_it_was(file: Path, relocation: Relocation) -> Path:
    """Gives a source that the test has copied from the checkout is that commit's own too."""
    for then in relocation.namesakes.get(file.name, ()) if is_code(file) else ():
        now = relocation.origin(then)
        if then.is_file() and now.is_file() and filecmp.cmp(now, file, shallow=False):
            return then
    return file
