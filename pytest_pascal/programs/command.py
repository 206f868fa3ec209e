"""Kernels that are already programs, or that the user's own build makes."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_pascal.errors import AbsentKernelError, BuildError
from pytest_pascal.files import check_folder, digest, locked
from pytest_pascal.programs import native
from pytest_pascal.programs.cache import file_digest
from pytest_pascal.programs.mpi import find_mpi
from pytest_pascal.programs.process import run_build
from pytest_pascal.programs.program import Program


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
    stdin: Path | None = None  # Both commits read today's.

    def identity(self) -> str:
        return shlex.join(self.argv) + (f" < {shlex.quote(self.stdin.name)}" if self.stdin else "")

    def path(self) -> Path:
        found = None if "/" in self.argv[0] else shutil.which(self.argv[0], path=self.env.get("PATH"))
        return Path(found) if found else self.cwd / self.argv[0]

    def named_files(self) -> list[Path]:
        """Lists the files that its arguments name."""
        return [self.cwd / word for word in self.argv[1:] if os.path.isfile(self.cwd / word)]

    def prepare(self, cache: Path, mpi: bool) -> Program:
        if not self.argv:
            raise BuildError("the command is empty: name a program")
        if not self.cwd.is_dir():
            raise AbsentKernelError(f"the folder {self.cwd} to run {self.argv[0]} in does not exist")
        return (self._built(cache) if self.build else self)._prepared(cache, mpi)

    def _prepared(self, cache: Path, mpi: bool) -> Program:
        path = self._find()
        if self.stdin and not self.stdin.is_file():
            why = (
                "is not a plain file, which every run could read anew"
                if self.stdin.exists()
                else "does not exist"
            )
            raise BuildError(f"stdin names {self.stdin}, which {why}. Its path starts at the command's cwd.")
        data = [*self.named_files(), *([self.stdin] if self.stdin else [])]
        return Program(
            name=self.identity(),
            argv=(path, *self.argv[1:]),
            cwd=self.cwd,
            fingerprint=digest(file_digest(path), list(map(file_digest, data))),
            origin=path,
            env=self.env,
            stdin=self.stdin,
            mpi=find_mpi(cache, path, launcher=self.launcher) if mpi else None,
        )

    def _built(self, cache: Path) -> Command:
        """Runs the build, and gives the command that starts what it has made."""
        self._build_once(cache, lambda what: run_build(self.build, what, self.cwd, self._build_environment()))
        return self

    def _build_once(self, cache: Path, build: Callable[[str], object]) -> None:
        check_folder(cache)
        latest = cache / f"built-{digest(self.cwd)[:16]}"
        with locked(latest):
            if not self.batch or latest.read_text() != self.batch:
                build(f"{self.argv[0]} in {self.cwd} (the cwd argument)")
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
