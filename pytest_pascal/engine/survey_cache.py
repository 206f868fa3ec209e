"""Surveys from earlier tests. One holds while its program, input, environment and files stay the same."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pytest_pascal.errors import FileError
from pytest_pascal.extrapolation.survey import Survey
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.kernels import spool
from pytest_pascal.kernels.program import Program
from pytest_pascal.model import Cell, Loop, Plan, Point

FORMAT = 2
LARGEST_DIGESTED = 32 << 20  # bytes; a checkout renews time stamps, but reading more would take too long
MOST_KEPT = 200  # the least recently used go first
# They differ from one shell or CI job to the next, and are no program's input.
PASSING = re.compile(
    r"(GITHUB|ACTIONS|RUNNER|CI|GITLAB|FF|BUILDKITE|CIRCLE|JENKINS|BUILD|SLURM|SLURMD|PYTEST|SSH|XDG|TMUX|TERM|DBUS)(_|$)"
    r"|(_|PWD|OLDPWD|SHLVL|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|COLUMNS|LINES|WINDOWID)$"
)


class Entry(msgspec.Struct):
    survey: Survey | None = None  # of a program without marks
    loops: Sequence[Loop] = ()  # of one with marks
    unsteady: Sequence[Point] = ()  # whose passages depend on the thread count
    compared: bool = False  # with a full run at another count
    written: Sequence[str] = ()
    files: Mapping[str, tuple[str, str]] = {}  # the stamp and digest of each that it read or wrote


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns}" if os.path.isfile(path) else "no file"


def _digest(path: str) -> str:
    installed = path.startswith("/usr/") or "/site-packages/" in path
    with contextlib.suppress(OSError):
        if not installed and os.path.isfile(path) and os.path.getsize(path) <= LARGEST_DIGESTED:
            return digest(Path(path).read_bytes())
    return _stamp(path)


def _array(kind: type, value: Any) -> Any:
    return np.array(value, np.float64)


class SurveyCache:
    def __init__(self, folder: Path, program: Program, plan: Plan, inputs: Sequence[object]) -> None:
        self._folder, self._plan, self._program, self._inputs = folder / "surveys", plan, program, inputs
        self._spool = os.path.realpath(folder / spool.FOLDER) + "/"
        environment = sorted((name, value) for name, value in os.environ.items() if not PASSING.match(name))
        self._key = FORMAT, program.fingerprint, program.name, program.cwd, dict(program.env), environment

    def _path(self, cell: Cell) -> Path:
        """A Python kernel's input travels in a file that lasts one test, and is named after its contents."""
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
        same = (
            _stamp(path) == stamp or _digest(path) == known for path, (stamp, known) in entry.files.items()
        )
        return entry if all(same) else None

    def save(self, cell: Cell, entry: Entry, files: Iterable[str]) -> None:
        lasting = {path: (_stamp(path), _digest(path)) for path in files if not path.startswith(self._spool)}
        entry = msgspec.structs.replace(entry, files=lasting)
        with contextlib.suppress(FileError, OSError, UnicodeError):
            write_atomically(
                self._path(cell), msgspec.msgpack.encode(entry, enc_hook=lambda array: array.tolist())
            )
            for path in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-MOST_KEPT]:
                path.unlink()
