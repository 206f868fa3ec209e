"""Surveys from earlier tests. One holds while its program, input, environment and files stay the same."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pytest_pascal.errors import FileError
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.model import Cell, Loop, Plan
from pytest_pascal.programs import native, spool
from pytest_pascal.programs.program import Program
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.shorten.thinning import Count

FORMAT = 4
LARGEST_DIGESTED = 32 << 20  # bytes; a checkout renews time stamps, but reading more would take too long
MOST_KEPT = 200  # the least recently used go first
# These differ from one shell or CI job to the next. They count only where the program's own files name them.
PASSING = re.compile(
    r"(?:GITHUB|ACTIONS|RUNNER|CI|GITLAB|BUILDKITE|CIRCLE|JENKINS|SLURM|SLURMD|PYTEST|SSH|XDG|TMUX|TERM|DBUS)"
    r"(?:_[A-Za-z0-9_]+)?|BUILD_(?:NUMBER|ID|URL|TAG|DISPLAY_NAME|BUILD[A-Z]+|SOURCE[A-Z]+)"
    r"|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|COLUMNS|LINES|WINDOWID"
)
NAMED = re.compile(rb"(?<![A-Za-z0-9_])(?:%s)(?![A-Za-z0-9_])" % PASSING.pattern.encode())
OF_TOOLS = (".pascal", ".pytest_cache", "__pycache__", ".git")
OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL")

States = Mapping[str, tuple[str, str]]  # the stamp and the digest of each file


class Sources(msgspec.Struct):
    """What a survey rests on, besides the program and its arguments."""

    files: States
    folders: Mapping[str, Sequence[str]]  # the names in each that it listed
    variables: Mapping[str, str]  # the digest of each that is passing, and that its files name


class Entry(msgspec.Struct):
    sources: Sources
    surveys: Sequence[Survey] = ()  # of a program without marks, at the most threads
    others: Sequence[tuple[Cell, Survey | None]] = ()  # and at the other counts
    count: Count | None = None
    loops: Sequence[Loop] = ()  # of a program with marks
    outputs: States = {}  # as the whole runs of its test left them
    inputs: Sequence[str] = ()  # of that test, any of which may have written one of those last


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns}" if os.path.isfile(path) else "no file"


def _own_content(path: str) -> bytes | None:
    """Gives nothing for a file that is installed, or too large to read for this."""
    installed = path.startswith(("/usr/", f"{sys.base_prefix}/lib/python")) or "/site-packages/" in path
    with contextlib.suppress(OSError):
        if not installed and os.path.isfile(path) and os.path.getsize(path) <= LARGEST_DIGESTED:
            return Path(path).read_bytes()
    return None


def _digest(path: str) -> str:
    return _stamp(path) if (content := _own_content(path)) is None else digest(content)


def _states(paths: Iterable[str]) -> States:
    return {path: (_stamp(path), _digest(path)) for path in paths}


def _are_unchanged(states: States) -> bool:
    return all(_stamp(path) == stamp or _digest(path) == known for path, (stamp, known) in states.items())


def _names_in(folder: str, outputs: Container[str] = ()) -> set[str]:
    """Leaves out what tools keep there, and what the program itself has written."""
    with contextlib.suppress(OSError):
        names = (name for name in os.listdir(folder) if name not in OF_TOOLS)
        return {name for name in names if os.path.join(folder, name) not in outputs}
    return set()


def _list_the_same(folders: Mapping[str, Sequence[str]], outputs: Container[str]) -> bool:
    return all(
        _names_in(folder, outputs) == {name for name in names if os.path.join(folder, name) not in outputs}
        for folder, names in folders.items()
    )


def _variables(names: Iterable[str]) -> dict[str, str]:
    return {name: digest(os.environ.get(name)) for name in names}


def _array(kind: type, value: Any) -> Any:
    return np.array(value, np.float64)


class SurveyCache:
    def __init__(self, folder: Path, program: Program, plan: Plan, inputs: Sequence[object]) -> None:
        self._folder, self._plan, self._program, self._inputs = folder / "surveys", plan, program, inputs
        self._input_digests = [digest(label) for label in plan.inputs]
        self._spool = os.path.realpath(folder / spool.FOLDER) + "/"
        lasting = (name for name in os.environ if not PASSING.fullmatch(name) and name not in OF_THE_SHELL)
        environment = sorted((name, os.environ[name]) for name in lasting)
        self._key = FORMAT, program.fingerprint, program.name, program.cwd, dict(program.env), environment

    def _path(self, cell: Cell) -> Path:
        """Names a cell's entry.

        A Python kernel's input travels in a file that lasts one test, and is named after its contents."""
        words = (
            self._program.arguments(self._inputs[cell.input], cell.threads) if self._program.python else []
        )
        given = self._plan.tag(cell), *map(os.path.basename, words[-1:])
        return self._folder / digest(self._key, self._plan.hardware.cpu, *given)[:32]

    def load(self, cell: Cell) -> Entry | None:
        try:
            entry = msgspec.msgpack.decode(self._path(cell).read_bytes(), type=Entry, dec_hook=_array)
            self._path(cell).touch()
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        files, variables = entry.sources.files, entry.sources.variables
        holds = variables == _variables(variables) and _are_unchanged(files) and _are_unchanged(entry.outputs)
        holds = holds and _list_the_same(entry.sources.folders, entry.outputs)
        is_alike = not entry.outputs or list(entry.inputs) == self._input_digests
        return entry if holds and is_alike else None

    def sources(self, read: Iterable[str]) -> Sources:
        paths = [path for path in {*read, self._program.argv[0]} if not path.startswith(self._spool)]
        own = (path for path in paths if not path.startswith(f"{native.ROOT.parent}/"))
        names = {name.decode() for path in own for name in NAMED.findall(_own_content(path) or b"")}
        folders = {path: sorted(_names_in(path)) for path in paths if os.path.isdir(path)}
        return Sources(_states(paths), folders, _variables(names - {"PYTEST_CURRENT_TEST"}))

    def save(self, cell: Cell, entry: Entry, outputs: Iterable[str]) -> None:
        entry = msgspec.structs.replace(entry, outputs=_states(outputs), inputs=self._input_digests)
        with contextlib.suppress(FileError, OSError, UnicodeError):
            write_atomically(
                self._path(cell), msgspec.msgpack.encode(entry, enc_hook=lambda array: array.tolist())
            )
            for path in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-MOST_KEPT]:
                path.unlink()
