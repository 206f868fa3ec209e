"""Kernels that are already programs, or that the user's own build makes."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_pascal.errors import AbsentKernelError, BuildError
from pytest_pascal.files import check_folder, digest, locked
from pytest_pascal.kernels import native
from pytest_pascal.kernels.cache import file_digest
from pytest_pascal.kernels.mpi import find_mpi
from pytest_pascal.kernels.process import run_build
from pytest_pascal.kernels.program import Program
from pytest_pascal.kernels.relocation import Relocation

INTERPRETER = re.compile(
    r"(python|pypy)[\d.t]*|(ba|da|z)?sh|env|make|julia|Rscript"
)  # runs what its folder holds
PYTHON = re.compile(r"(python|pypy)[\d.t]*")
IGNORES_PYTHONPATH = re.compile(r"-[bBdOqsuvx]*[IE]\w*")
CODE_SUFFIXES = (".py", ".sh", ".jl", ".R", ".so")


def _head(file: Path) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return opened.readline(256)
    return b""


def _is_code(file: Path) -> bool:
    return file.suffix in CODE_SUFFIXES or _head(file).startswith((b"#!", b"\x7fELF"))


def _prepend(env: dict[str, str], name: str, folder: Path) -> None:
    env[name] = os.pathsep.join(filter(None, (str(folder), env.get(name))))


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    cwd: Path
    build: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    launcher: str | None = None
    batch: str = ""  # jobs of one batch build once: a second build could replace a program that is running
    relocation: Relocation | None = field(default=None, repr=False)  # at another commit

    def identity(self) -> str:
        return shlex.join(self.argv)

    def _program(self) -> Path:
        found = None if "/" in self.argv[0] else shutil.which(self.argv[0], path=self.env.get("PATH"))
        return Path(found) if found else self.cwd / self.argv[0]

    def may_run_python(self) -> bool:
        program = self._program()
        words = [program.name, *map(os.path.basename, self.argv[1:])]
        return (
            bool(INTERPRETER.fullmatch(program.name))
            or _head(program).startswith(b"#!")
            or any(map(PYTHON.fullmatch, words))
        )

    def relocated(self, relocation: Relocation) -> Command:
        program, env = self._program(), relocation.environment(self.env, python=self.may_run_python())
        files = [self.cwd / word for word in self.argv[1:] if os.path.isfile(self.cwd / word)]
        name = relocation.word(self.argv[0], self.cwd)
        if script := relocation.installed_program(program):
            name = str(script)
        elif not INTERPRETER.fullmatch(program.name) and not any(map(relocation.holds, [program, *files])):
            raise AbsentKernelError(
                f"{program} is outside the repository, so both commits would run the same one"
            )
        elif relocation.holds(program):
            name = str(relocation.path(program))  # PATH would find today's, if that commit's is missing
        options = itertools.takewhile(lambda word: word.startswith("-"), self.argv[1:])
        if PYTHON.fullmatch(program.name) and relocation.site and any(map(IGNORES_PYTHONPATH.match, options)):
            raise BuildError("with -I or -E, Python would import today's packages: leave that option out")
        for file in filter(_is_code, [program, *files]) if not self.build and not script else ():
            if relocation.path(file).exists():
                continue
            if _head(file).startswith(b"\x7fELF"):
                raise BuildError(
                    f"{file} is not in git, and nothing builds it there. "
                    "Give pascal.command a build= line, or name one with --pascal-install."
                )
            raise AbsentKernelError(f"{file} did not exist yet")
        return replace(
            self,
            argv=(name, *(self._relocated_argument(word, relocation) for word in self.argv[1:])),
            cwd=relocation.folder(self.cwd),
            build=tuple(map(relocation.text, self.build)),
            env=env,
            relocation=relocation,
        )

    def _relocated_argument(self, word: str, relocation: Relocation) -> str:
        """Data that the other commit lacks is the test's input, and the same on both sides."""
        file = self.cwd / word
        if os.path.isfile(file) and not _is_code(file) and not relocation.path(file).exists():
            return str(file)
        return relocation.word(word, self.cwd)

    def prepare(self, cache: Path, mpi: bool) -> Program:
        if not self.argv:
            raise BuildError("the command is empty: name a program")
        if not self.cwd.is_dir():
            raise AbsentKernelError(f"the folder {self.cwd} to run {self.argv[0]} in does not exist")
        if self.build:
            self._build(cache)
        path = self._find()
        if self.relocation:
            self.relocation.check_libraries(path, self.cwd, self.env)
        files = [file_digest(self.cwd / word) for word in self.argv[1:] if os.path.isfile(self.cwd / word)]
        return Program(
            name=self.identity(),
            argv=(path, *self.argv[1:]),
            cwd=self.cwd,
            fingerprint=digest(file_digest(path), files),
            origin=path,
            env=self.env,
            mpi=find_mpi(cache, path, launcher=self.launcher) if mpi else None,
        )

    def _build(self, cache: Path) -> None:
        check_folder(cache)
        latest = cache / f"built-{digest(self.cwd)[:16]}"
        with locked(latest):
            if not self.batch or latest.read_text() != self.batch:
                what = f"{self.argv[0]} in {self.cwd} (the cwd argument)"
                run_build(self.build, what, self.cwd, self._build_environment())
                latest.write_text(self.batch)

    def _build_environment(self) -> dict[str, str]:
        """Lets `#include <pascalops.h>`, `-lmpascalops` and `find_package(Pascal)` work as they are."""
        env = {**os.environ, **self.env, "Pascal_DIR": str(native.CMAKE)}
        _prepend(env, "CPATH", native.INCLUDE)
        _prepend(env, "LIBRARY_PATH", native.ROOT)
        _prepend(env, "LD_RUN_PATH", native.ROOT)
        return env

    def _find(self) -> str:
        name = self.argv[0]
        beside = self.cwd / name
        found = None if "/" in name else shutil.which(name, path=self.env.get("PATH"))
        if not found and beside.is_file():
            if not os.access(beside, os.X_OK):
                raise BuildError(f"{beside} is not executable: chmod +x it, or name its interpreter")
            with beside.open("rb") as file:
                if re.match(rb"#![^\n]*\r\n", file.read(256)):
                    raise BuildError(
                        f"{beside} has Windows line endings, so it cannot be started: convert them"
                    )
            found = str(beside)
        if not found:
            fix = "The build command did not make it." if self.build else "Build it first, or check its path."
            raise AbsentKernelError(f"the program {name} was not found in {self.cwd} or on PATH. {fix}")
        return os.path.abspath(found)
