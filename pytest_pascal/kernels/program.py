"""A kernel says what to measure. Prepared on the machine that runs it, it becomes a program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from pytest_pascal.kernels.mpi import Mpi
from pytest_pascal.settings.inputs import input_arguments
from pytest_pascal.settings.measuring import Settings


@dataclass(frozen=True)
class Program:
    name: str
    argv: tuple[str, ...]
    cwd: Path
    fingerprint: str
    origin: str
    toolchain: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    mpi: Mpi | None = None
    python: bool = False
    arguments: Callable[[object, int], list[str]] = input_arguments
    exit_codes: tuple[int, ...] = (0,)
    thread_check: bool = True

    def under(self, settings: Settings) -> Program:
        """With what counts as a good run. A Python kernel's status is the worker's, and only tells of an
        exception."""
        exit_codes = (0,) if self.python else settings.exit_codes
        return replace(self, exit_codes=exit_codes, thread_check=settings.thread_check)


@dataclass(frozen=True)
class Relocation:
    """Maps paths in the user's checkout to a copy of another commit."""

    source: Path
    target: Path

    def path(self, path: Path) -> Path:
        real = path.parent.resolve() / path.name
        return self.target / real.relative_to(self.source) if real.is_relative_to(self.source) else path

    def text(self, text: str) -> str:
        """Installed packages are not part of a commit, even where they sit inside the checkout."""
        if "site-packages" in text or self._in_environment(text):
            return text
        moved = f"{text}/".replace(f"{self.source}/", f"{self.target}/")
        return moved[:-1]

    def import_path(self) -> list[str]:
        """Where that commit's Python packages are, however this checkout's are found."""
        folders = [self.text(os.path.realpath(folder)) for folder in sys.path]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if "." not in name and isinstance(file, str):
                folder = Path(file).resolve().parent
                folders.append(self.text(str(folder.parent if Path(file).stem == "__init__" else folder)))
        folders += [str(self.target), str(self.target / "src")]
        return [folder for folder in dict.fromkeys(folders) if Path(folder).is_relative_to(self.target)]

    def _in_environment(self, text: str) -> bool:
        return text.startswith("/") and any((folder / "pyvenv.cfg").exists() for folder in Path(text).parents)


@runtime_checkable
class Kernel(Protocol):
    def prepare(self, cache: Path, mpi: bool) -> Program:
        """`mpi`: ranks were asked for."""

    def relocated(self, relocation: Relocation) -> Kernel: ...

    def identity(self) -> str:
        """What it is, in words, without building it."""
