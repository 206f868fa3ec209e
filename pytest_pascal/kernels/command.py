"""Kernels that are already programs, or that the user's own build makes."""

from __future__ import annotations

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
from pytest_pascal.kernels.apart import build_apart
from pytest_pascal.kernels.cache import file_digest
from pytest_pascal.kernels.file_kinds import first_line, is_binary, is_code, is_runnable
from pytest_pascal.kernels.lending import lend_data, take_back_data
from pytest_pascal.kernels.mpi import find_mpi
from pytest_pascal.kernels.outside import build_places, named_paths, with_copies_of
from pytest_pascal.kernels.own_python import OwnPython
from pytest_pascal.kernels.process import run_build
from pytest_pascal.kernels.program import Program
from pytest_pascal.kernels.relocation import Relocation

INTERPRETER = re.compile(
    r"(python|pypy)[\d.t]*|(ba|da|z)?sh|env|make|julia|Rscript"
)  # runs what its folder holds
PYTHON = re.compile(r"(python|pypy)[\d.t]*")
IGNORES_PYTHONPATH = re.compile(r"-[bBdOqsuvx]*[IE]\w*")
BUILD_IT_APART = "Build it inside the repository, or name its folder in build=."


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
    today: Command | None = field(default=None, repr=False)  # there, the command that it stands for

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
            or first_line(program).startswith(b"#!")
            or any(map(PYTHON.fullmatch, words))
        )

    def _files(self) -> list[Path]:
        """Those that its arguments name."""
        return [self.cwd / word for word in self.argv[1:] if os.path.isfile(self.cwd / word)]

    def relocated(self, relocation: Relocation) -> Command:
        program, files = Path(os.path.normpath(self._program())), self._files()
        if self.build:
            texts = [*self.build, *self.env.values()]
            named = [self.cwd, *(path for path, _ in named_paths(texts, self.cwd))]
            if not any(map(relocation.holds, named)):
                raise AbsentKernelError(f"the build in {self.cwd} uses nothing of the repository")
            built = None if self._runs_code_of(relocation) else program
            relocation = with_copies_of(build_places(texts, self.cwd, built, relocation), relocation)
        if not self._runs_code_of(relocation, before_build=bool(self.build)):
            if self.build or any(map(relocation.holds, files)):
                raise BuildError(f"{self._outside()}. {BUILD_IT_APART}")
            raise AbsentKernelError(self._outside())
        options = itertools.takewhile(lambda word: word.startswith("-"), self.argv[1:])
        if PYTHON.fullmatch(program.name) and relocation.site and any(map(IGNORES_PYTHONPATH.match, options)):
            raise BuildError("with -I or -E, Python would import today's packages: leave that option out")
        is_made_there = self.build or relocation.installed_program(program)
        for file in filter(is_runnable, [program, *files]) if not is_made_there else ():
            if relocation.path(file).exists():
                continue
            if is_binary(file):
                raise BuildError(
                    f"{file} is not in git, and nothing builds it there. "
                    "Give pascal.command a build= line, or name one with --pascal-install."
                )
            raise AbsentKernelError(f"{file} did not exist yet")
        return self._moved(relocation)

    def _runs_code_of(self, relocation: Relocation, before_build: bool = False) -> bool:
        """Whether the other commit's would run that commit's code. Data alone makes no difference.

        Before a build, a file that is missing may yet become a program."""
        program = self._program()
        if INTERPRETER.fullmatch(program.name) or relocation.installed_program(program):
            return True
        if relocation.path(program) != program:
            return True
        if re.match(rb"#!.*python", first_line(program)):  # It imports that commit's packages.
            return bool(self.build) or any(map(relocation.holds, self._files()))
        named = [path for path, _ in named_paths([*self.argv[1:], *self.env.values()], self.cwd)]
        words = [self.cwd / word for word in self.argv[1:] if "/" in word]
        moved = {file: relocation.path(file) for file in (*self._files(), *named, *words)}
        return any(
            is_code(file) or is_code(there) or (before_build and not file.exists())
            for file, there in moved.items()
            if there != file
        )

    def _outside(self) -> str:
        return f"{self._program()} is outside the repository, so both commits would run the same one"

    def _moved(self, relocation: Relocation) -> Command:
        program = self._program()
        if script := relocation.installed_program(program):
            name = str(script)
        elif relocation.path(program) != program:
            name = str(relocation.path(program))  # PATH would find today's, if that commit's is missing
        else:
            name = relocation.word(self.argv[0], self.cwd)
        return replace(
            self,
            argv=(name, *(relocation.word(word, self.cwd) for word in self.argv[1:])),
            cwd=relocation.folder(self.cwd),
            build=tuple(relocation.text(word, self.cwd) for word in self.build),
            env=relocation.environment(self.env, python=self.may_run_python()),
            relocation=relocation,
            today=self,
        )

    def prepare(self, cache: Path, mpi: bool) -> Program:
        if not self.argv:
            raise BuildError("the command is empty: name a program")
        if not self.cwd.is_dir():
            raise AbsentKernelError(f"the folder {self.cwd} to run {self.argv[0]} in does not exist")
        built = self._built(cache) if self.build else self
        path = built._find()
        if self.relocation and self.today:
            if built.argv[0] == self.argv[0] and not self.today._runs_code_of(self.relocation):
                raise BuildError(f"{self.today._outside()}. {BUILD_IT_APART}")
            self.relocation.check_libraries(path, self.cwd, built.env)
            data = [file for file in self.today._files() if not is_runnable(file)]
            lend_data(self.relocation, self.today.cwd, data)
        return Program(
            name=self.identity(),
            argv=(path, *self.argv[1:]),
            cwd=self.cwd,
            fingerprint=digest(file_digest(path), list(map(file_digest, self._files()))),
            origin=path,
            env=built.env,
            mpi=find_mpi(cache, path, launcher=self.launcher) if mpi else None,
        )

    def _built(self, cache: Path) -> Command:
        """At another commit, the command that is returned uses the packages that the build installed."""
        check_folder(cache)
        env, relocation = self._build_environment(), self.relocation
        words = [*self.build, *self.env.values()]
        python = OwnPython.for_build(words, env, relocation.workshop) if relocation else None
        latest = cache / f"built-{digest(self.cwd)[:16]}"
        with locked(latest):
            if not self.batch or latest.read_text() != self.batch:
                what = f"{self.argv[0]} in {self.cwd} (the cwd argument)"
                if relocation and python:
                    self._build_apart(what, env, relocation, python)
                else:
                    run_build(self.build, what, self.cwd, env)
                latest.write_text(self.batch)
        if not (relocation and self.today and python and python.has_installs()):
            return self
        return self.today._with_installs(replace(relocation, built_site=python.packages), python)

    def _with_installs(self, relocation: Relocation, python: OwnPython) -> Command:
        moved, program = self._moved(relocation), self._program()
        script = python.installed_script(program.name)
        if not script or (relocation.holds(program) and relocation.path(program).is_file()):
            return moved
        env = relocation.environment(self.env, python=True)
        return replace(moved, argv=(str(script), *moved.argv[1:]), env=env)

    def _build_apart(self, what: str, env: dict[str, str], relocation: Relocation, python: OwnPython) -> None:
        take_back_data(relocation.home)  # The build could take today's products for its own.
        given = {name: python.text(value) for name, value in self.env.items()}
        env = python.environment(env | given)
        own = [relocation.workshop, relocation.home]
        for name, value in given.items():  # A destination that the test gives may be that commit's own.
            if any(map((self.cwd / value).is_relative_to, own)):
                env.setdefault(name, value)
        build_apart(list(map(python.text, self.build)), what, self.cwd, env, own)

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
