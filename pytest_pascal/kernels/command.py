"""Kernels that are already programs, or that the user's own build makes."""

from __future__ import annotations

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
from pytest_pascal.kernels.program import Program, Relocation

INTERPRETER = re.compile(
    r"(python|pypy)[\d.t]*|(ba|da|z)?sh|env|make|julia|Rscript"
)  # runs what its folder holds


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

    def identity(self) -> str:
        return shlex.join(self.argv)

    def relocated(self, relocation: Relocation) -> Command:
        program = (
            self.cwd / self.argv[0]
            if "/" in self.argv[0]
            else Path(shutil.which(self.argv[0]) or self.cwd / self.argv[0])
        )
        files = [program, *(self.cwd / word for word in self.argv[1:] if os.path.isfile(self.cwd / word))]
        if not INTERPRETER.fullmatch(program.name) and all(relocation.path(file) == file for file in files):
            raise AbsentKernelError(
                f"{program} is outside the repository, so both commits would run the same one"
            )
        env = {name: relocation.text(value) for name, value in self.env.items()}
        # A script must import that commit's packages, not an editable install of this one's.
        env.setdefault("PYTHONPATH", os.pathsep.join(relocation.import_path()))
        return replace(
            self,
            argv=tuple(map(relocation.text, self.argv)),
            cwd=relocation.path(self.cwd),
            build=tuple(map(relocation.text, self.build)),
            env=env,
        )

    def prepare(self, cache: Path, mpi: bool) -> Program:
        if not self.argv:
            raise BuildError("the command is empty: name a program")
        if not self.cwd.is_dir():
            raise AbsentKernelError(f"the folder {self.cwd} to run {self.argv[0]} in does not exist")
        if self.build:
            self._build(cache)
        path = self._find()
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
