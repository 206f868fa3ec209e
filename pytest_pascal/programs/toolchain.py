"""Finding compilers, and knowing when one has changed."""

from __future__ import annotations

import functools
import os
import platform
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.errors import BuildError
from pytest_pascal.programs.process import run_tool


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: tuple[str, ...]
    variable: str
    compilers: tuple[str, ...]
    mpi_variables: tuple[str, ...]
    mpi_wrapper: str


C = Language("C", (".c",), "CC", ("cc", "gcc", "clang"), ("MPICC",), "mpicc")
CXX = Language(
    "C++", (".cc", ".cpp", ".cxx", ".c++", ".C"), "CXX", ("c++", "g++", "clang++"), ("MPICXX",), "mpicxx"
)
FORTRAN = Language(
    "Fortran",
    tuple(
        case(suffix) for suffix in (".f90", ".f", ".for", ".f95", ".f03", ".f08") for case in (str, str.upper)
    ),
    "FC",
    ("gfortran",),
    ("MPIFC", "MPIF90"),
    "mpif90",
)
LANGUAGES = (C, CXX, FORTRAN)


def language_of(source: Path) -> Language | None:
    return next((language for language in LANGUAGES if source.suffix in language.suffixes), None)


def require(command: str, what: str, fix: str) -> tuple[str, ...]:
    """Gives a command such as `ccache gcc`, with its program found."""
    words = [command] if os.path.exists(command) else shlex.split(command)
    found = shutil.which(words[0]) if words else None
    if not found:
        raise BuildError(f"{what} {command!r} was not found. {fix}")
    return (os.path.abspath(found), *words[1:])


def find_compiler(language: Language, chosen: str | None = None) -> tuple[str, ...]:
    command = chosen or os.environ.get(language.variable)
    command = command or next(filter(shutil.which, language.compilers), language.compilers[0])
    return require(
        command, f"the {language.name} compiler", f"Install it, or set {language.variable} or compiler=."
    )


def stamp(path: str | Path) -> tuple[str, int, int]:
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def version_text(command: tuple[str, ...]) -> str:
    return _version_text(command, stamp(command[0]))


@functools.cache
def _version_text(command: tuple[str, ...], _stamp: object) -> str:
    result = run_tool([*command, "--version"])
    return (result.text(0) or result.text(1)).strip()


def version(command: tuple[str, ...]) -> str:
    return version_text(command).partition("\n")[0]


@functools.cache
def processor() -> tuple[str, str]:
    """Gives the CPU's model and features."""
    fields: dict[str, str] = {}
    for line in Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines():
        name, _, value = line.partition(":")
        fields[name.strip()] = value.strip()
    numbers = "/".join(
        fields[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields
    )
    return f"{fields.get('model name', platform.machine())} ({numbers})", fields.get(
        "flags", fields.get("Features", "")
    )
