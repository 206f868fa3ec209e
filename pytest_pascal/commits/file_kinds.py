"""Tells code, which is each commit's own, from data, which both must share."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

SCRIPT_SUFFIXES = (".py", ".sh", ".jl", ".R", ".so")
SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cl|hip|h|hh|hpp|hxx|cuh|inc|f|for|f\d\d|pyf|pyx|pxd|pxi|rs|go|java|zig|glsl"
    r"|py|pyi|sh|bash|jl|r|m|lua|pl|pm|rb|js|mjs|ts|tcl|mk|make|cmake|ninja)"
    r"|(gnu)?makefile|cmakelists\.txt|meson\.build|pyproject\.toml|setup\.cfg|(cargo|project|manifest)\.toml",
    re.IGNORECASE,
)
COMPILED = re.compile(r".*\.(o|a|so(\.\d+)*|dwo|gch|pch|pyc|nbi|nbc|ji|class|jar|whl|ptx|spv|wasm|rlib)")
FORTRAN_MODULE = re.compile(r".*\.s?mod")
ELF, GZIP = b"\x7fELF", b"\x1f\x8b"
# A program may run its build tool, as an editable install does at import. The tool's records are no data.
TOOL_FOLDER = re.compile(
    r"\.git|\.pascal|__pycache__|node_modules|.*\.(egg|dist)-info"
    r"|CMakeFiles|CMakeCache\.txt|meson-(info|logs|private)|\.ninja_\w+"
)
BUILD_FOLDER_SIGNS = ("CMakeCache.txt", "build.ninja", "config.status", "CACHEDIR.TAG")


def first_line(file: Path) -> bytes:
    """Reads the first line, but not of a pipe or a device, which that would disturb."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.readline(256)
    return b""


def is_binary(file: Path) -> bool:
    return first_line(file).startswith(ELF)


def is_runnable(file: Path) -> bool:
    return file.suffix in SCRIPT_SUFFIXES or first_line(file).startswith((b"#!", ELF))


def is_compiled(file: Path) -> bool:
    if FORTRAN_MODULE.fullmatch(file.name):  # Solvers' models have this suffix too, but are plain text.
        return first_line(file).startswith(GZIP)
    return bool(COMPILED.fullmatch(file.name)) or is_binary(file)


def is_code(file: Path) -> bool:
    return bool(SOURCE.fullmatch(file.name)) or is_runnable(file) or is_compiled(file)


def is_build_folder(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in BUILD_FOLDER_SIGNS)
