"""What a glance at a kernel's sources tells: which is the program, and which must be compiled first."""

from __future__ import annotations

import graphlib
import re
from pathlib import Path

from pytest_pascal.programs.toolchain import FORTRAN, language_of

MAIN = r"\bmain\s*\(|^\s*program\s+\w"
DEFINES = r"^\s*module\s+(\w+)\s*(?:!|$)"
USES = r"^\s*(?:use\b\s*(?:,\s*\w+\s*)?(?:::)?|submodule\s*\()\s*(\w+)"


def _find(pattern: str, source: Path) -> list[str]:
    text = source.read_text(errors="replace").lower() if language_of(source) else ""
    return re.findall(pattern, text, re.MULTILINE)


def has_main(source: Path) -> bool:
    return bool(_find(MAIN, source))


def main_source(sources: tuple[Path, ...]) -> Path:
    return next(filter(has_main, sources), sources[0])


def in_module_order(sources: tuple[Path, ...]) -> list[Path]:
    """Orders the sources. A Fortran module is compiled before the files that use it."""
    fortran = [source for source in sources if language_of(source) is FORTRAN]
    homes = {module: source for source in fortran for module in _find(DEFINES, source)}
    needs = {
        source: {homes.get(module, source) for module in _find(USES, source)} - {source} for source in fortran
    }
    try:
        ordered = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:  # under #ifdef, perhaps: the order given may be right
        ordered = fortran
    return [*ordered, *(source for source in sources if source not in fortran)]
