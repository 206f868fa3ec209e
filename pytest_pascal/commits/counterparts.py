"""A test's kernel as it is at another commit."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.commits import definitions
from pytest_pascal.commits.export import Announce, Export
from pytest_pascal.commits.function import FunctionAtCommit
from pytest_pascal.commits.kernels import relocated
from pytest_pascal.commits.lending import lend_data
from pytest_pascal.errors import BuildError
from pytest_pascal.model import Sweep
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.program import Kernel, Unavailable


@dataclass(frozen=True)
class Reference:
    """What to compare with: another commit's kernel, to be measured too, or a stored sweep."""

    name: str
    kernel: Kernel | None = None
    root: Path | None = None
    cache: Path | None = None
    sweep: Sweep | None = None
    absent: str = ""  # why there is neither
    had_test: bool = False  # the test is there, so a kernel that is not cannot pass for a new one
    caveat: str = ""  # what a reader of the comparison must know
    commit: str = ""  # of a stored sweep


class TestPlace(NamedTuple):
    file: Path
    name: str  # with its class


def _kernel_at(
    export: Export, kernel: Kernel, installing: Announce | None, todays_tests: bool = False
) -> tuple[Kernel, Path]:
    """Gives the kernel and its root. Without `installing`, no package is built."""
    try:
        needed = installing and export.needs_install(kernel)
        relocation = export.installed(installing) if installing and needed else export.relocation
        relocation = replace(relocation, todays_tests=todays_tests, since=time.time())
        moved = relocated(kernel, relocation)
        if isinstance(kernel, Function):  # The others are lent theirs after their builds.
            lend_data(relocation, kernel.folder)
        return moved, relocation.path(export.project)
    except BuildError as error:
        return Unavailable(kernel.identity(), error), export.root


def reference_at(
    export: Export, kernel: Kernel, test: TestPlace | None, installing: Announce | None
) -> Reference:
    earlier, root = _kernel_at(export, kernel, installing)
    file = export.latest.path(test.file) if test and export.latest.holds(test.file) else None
    had_test = bool(test and file and definitions.defines(file, test.name))
    caveat = earlier.caveat if isinstance(earlier, FunctionAtCommit) else ""
    return Reference(export.label, earlier, root, export.cache, had_test=had_test, caveat=caveat)


def tested_at(
    export: Export, kernel: Kernel, reference: Reference | None, installing: Announce | None
) -> tuple[Kernel, Path]:
    """Gives the tested kernel and its root in an export. If the reference runs today's kernel, so does it."""
    other = reference and reference.kernel
    return _kernel_at(export, kernel, installing, isinstance(other, Function) and other.parcel.borrowed)
