"""Source lines and function names for code addresses."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from pytest_pascal.trace.cython import as_written
from pytest_pascal.trace.objects import ObjectFile, plain_name

# Their lines tell a user nothing. The last is mpi4py's.
INTERPRETER = ("python", "libpython", "select.cpython", "_multiprocessing.", "MPI.")
LIBRARY_SOURCES = re.compile("^/usr/(include|lib)/|/include/c\\+\\+/|/_native/|/lib/(gcc|clang)/")
BEFORE_STUBS = "_init"  # has no size, and so seems to hold the stubs that lead to libraries
OURS = "libpascal_", "libmpascalops"
CONDITIONAL_DIRECTIVE = re.compile(
    rb"^\s*#\s*(?:if|el).*\n(?:[^#\n]*\n)*?\s*(?:#\s*pragma\s+|!\$)omp", re.I | re.M
)

Frame = tuple[str, int]  # object file, and a return address within it
# File and line: of inlined code, and then of each call that it was inlined into.
Frames = list[tuple[str, int]]
Places = dict[Frame, Frames]


def relative_to(path: Path, root: Path) -> str:
    path = Path(os.path.normpath(path))
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


class SourcePaths:
    """Names source files as reports show them, relative to the project's root."""

    def __init__(self, cwd: Path, root: Path) -> None:
        self.cwd, self.root = cwd, root
        self._shown: dict[str, str] = {}

    def relative(self, file: str | Path) -> str:
        return relative_to(self.cwd / file, self.root)

    def shown(self, file: str) -> str:
        """Gives an empty name for a file that is not there."""
        if file not in self._shown:
            self._shown[file] = self.relative(file) if (self.cwd / file).exists() else ""
        return self._shown[file]


class Symbols:
    def __init__(self, cwd: Path, root: Path, up_to_date: str = "") -> None:
        """`up_to_date`: a program that is known to match its sources, whatever their dates."""
        self._cwd = cwd  # a library may have been opened by a relative path
        self.sources = SourcePaths(cwd, root)
        self._up_to_date = Path(up_to_date).resolve()
        self._known: Places = {}
        self._objects: dict[str, ObjectFile] = {}
        self._made_from: dict[Path, set[str]] = defaultdict(set)  # source: objects
        self._compiled: dict[tuple[Path, str], set[int]] = {}

    def object(self, path: str) -> ObjectFile:
        if path not in self._objects:
            self._objects[path] = ObjectFile(self._cwd / path)
        return self._objects[path]

    def resolve(self, wanted: set[Frame]) -> Places:
        """Gives the user's lines for each frame; the object and offset where it has none."""
        for path, address in wanted.difference(self._known):
            name = os.path.basename(path)
            lines = [] if name.startswith((*INTERPRETER, *OURS)) else self.object(path).lines(address - 1)
            own = [(file, line) for _, file, line in lines if line and not LIBRARY_SOURCES.search(file)]
            own = list(filter(None, (as_written(self._cwd, *place) for place in own)))
            for file, _ in own:
                self._made_from[self._cwd / file].add(path)
            self._known[path, address] = own or [("" if is_interpreter(path) else f"{name}+{address:#x}", 0)]
        return self._known

    def function(self, frame: Frame) -> str:
        """Names a frame's function, if it has a name."""
        lines = [] if is_interpreter(frame[0]) else self.object(frame[0]).lines(frame[1] - 1)
        return plain_name(lines[-1].function) if lines and lines[-1].function != BEFORE_STUBS else ""

    def stale_sources(self) -> list[Path]:
        """Of those met so far: the ones that changed after they were compiled."""
        stale = set()
        for source, paths in self._made_from.items():
            for built in (self.object(path).path for path in paths):
                with contextlib.suppress(OSError):
                    if built.resolve() != self._up_to_date and source.stat().st_mtime > built.stat().st_mtime:
                        stale.add(source)
        return sorted(stale)

    def compiled_lines(self) -> dict[Path, set[int]]:
        """For the sources met so far in which the preprocessor chooses between OpenMP directives."""
        found: dict[Path, set[int]] = defaultdict(set)
        for source, paths in self._made_from.items():
            for path in paths:
                with contextlib.suppress(OSError):
                    if (source, path) not in self._compiled:
                        chooses = CONDITIONAL_DIRECTIVE.search(source.read_bytes())
                        lines = self.object(path).compiled_lines(source.name) if chooses else set()
                        self._compiled[source, path] = lines
                    found[source] |= self._compiled[source, path]
        return {source: lines for source, lines in found.items() if lines}


@functools.cache
def is_interpreter(path: str) -> bool:
    return Path(path).name.startswith(INTERPRETER)
