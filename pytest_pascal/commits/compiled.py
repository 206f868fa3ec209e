"""Compiled sources as they are at another commit."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_pascal.commits.builds import build_apart
from pytest_pascal.commits.lending import lend_data
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.errors import AbsentKernelError
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.ordering import has_main, main_source
from pytest_pascal.programs.process import Exit
from pytest_pascal.programs.program import Program


@dataclass(frozen=True, kw_only=True)
class SourcesAtCommit(Sources):
    relocation: Relocation = field(repr=False, compare=False)

    def prepare(self, cache: Path, mpi: bool) -> Program:
        program = replace(super().prepare(cache, mpi), env=self.relocation.environment({}))
        self.relocation.check_libraries(program.argv[0], self.folder, program.env)
        lend_data(self.relocation, self.relocation.origin(self.folder))
        return program

    def _run(self, argv: list[str], what: str, product: Path) -> Exit:
        env = {**os.environ, **self.relocation.environment({})}
        own = [self.relocation.workshop, self.relocation.home, product.parent]
        return build_apart(argv, what, self.folder, env, own)


def sources_at(kernel: Sources, relocation: Relocation) -> Sources:
    if all(relocation.path(source) == source for source in kernel.sources):
        raise AbsentKernelError(f"{kernel.sources[0]} is outside the repository")
    moved = tuple(map(relocation.path, kernel.sources))
    kept = tuple(filter(Path.exists, moved))  # a file may have been split off since
    main = relocation.path(main_source(kernel.sources))
    if not main.exists() and not any(map(has_main, kept)):
        raise AbsentKernelError(f"the source file {main_source(kernel.sources)} did not exist yet")
    folder = relocation.folder(kernel.folder)
    return SourcesAtCommit(
        sources=kept,
        folder=folder,
        flags=tuple(relocation.word(flag, kernel.folder) for flag in kernel.flags),
        libs=tuple(relocation.word(lib, kernel.folder) for lib in kernel.libs),
        compiler=kernel.compiler,
        openmp=kernel.openmp,
        mpi=kernel.mpi,
        relocation=relocation,
    )
