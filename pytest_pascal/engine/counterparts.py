"""A test's kernel as it is at another commit."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pytest_pascal.checks.comparison import REGRESSION
from pytest_pascal.engine.commits import Announce, Export
from pytest_pascal.engine.job import Job, Reference
from pytest_pascal.errors import BuildError
from pytest_pascal.kernels import definitions
from pytest_pascal.kernels.function import Function
from pytest_pascal.kernels.lending import lend_data
from pytest_pascal.kernels.program import Kernel, Unavailable
from pytest_pascal.model import Sweep


class TestPlace(NamedTuple):
    file: Path
    name: str  # with its class


def _kernel_at(
    export: Export, kernel: Kernel, installing: Announce | None, todays_tests: bool = False
) -> tuple[Kernel, Path]:
    """With its root. Without `installing`, no package is built."""
    try:
        needed = installing and export.needs_install(kernel)
        relocation = export.installed(installing) if installing and needed else export.relocation
        relocation = replace(relocation, todays_tests=todays_tests, since=time.time())
        moved = kernel.relocated(relocation)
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
    caveat = earlier.caveat if isinstance(earlier, Function) else ""
    return Reference(export.label, earlier, root, export.cache, had_test=had_test, caveat=caveat)


def moved_to(export: Export, job: Job, installing: Announce | None) -> Job:
    """If the reference runs today's kernel, so does this side, whatever its own tests hold."""
    other = job.reference and job.reference.kernel
    borrowed = isinstance(other, Function) and other.parcel.borrowed
    kernel, root = _kernel_at(export, job.kernel, installing, borrowed)
    return replace(job, kernel=kernel, root=root, cache=export.cache)


def with_caveats(sweep: Sweep, job: Job) -> Sweep:
    sweep = sweep.with_notes(*job.notes)
    if not (job.reference and job.reference.caveat and sweep.reference):
        return sweep
    caveat = job.reference.caveat
    verdicts = [
        structs.replace(each, message=f"{each.message}; {caveat}") if each.check == REGRESSION else each
        for each in sweep.verdicts
    ]
    return structs.replace(sweep, verdicts=verdicts).with_warnings(f"against {job.reference.name}, {caveat}")
