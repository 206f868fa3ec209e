"""Records a pool: many rounds of every kind of run that a check may ask for."""

from __future__ import annotations

import importlib
import itertools
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.field import program as field
from benchmarks.field.catalogue import CATALOGUE
from benchmarks.field.install import default_cache
from benchmarks.harness import WORK, job
from pytest_pascal.checks.matching import predicted_cells
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.kernels.command import Command
from pytest_pascal.kernels.function import Function
from pytest_pascal.kernels.program import Kernel
from pytest_pascal.model import Commit, Need, RunKind, RunSpec, Sweep
from pytest_pascal.store import codec
from tests.scripted import Silence

# A public program's controls and replays take long, and decide little.
FEW = {RunKind.CONTROL: 8, RunKind.REPLAY: 3}


def record(
    kernel: Kernel, against: Kernel | None, rounds: int, few: bool = False, **settings: object
) -> Sweep:
    """The limit is one that every program meets, and makes runs carry the gauge as a test's do."""
    experiment = LocalExperiment(
        job(kernel, against, repetitions=3, min_efficiency=0.01, **settings), Silence()
    )
    experiment.run()
    commits = list(Commit)[: 1 + bool(against)]

    def wanted(sweep: Sweep) -> list[Need]:
        cells = {
            RunKind.TIMED: sweep.cells,
            RunKind.CONTROL: [] if against else sweep.cells[1:],
            RunKind.REPLAY: [*sweep.cells[1:], *(predicted_cells(sweep) if against else ())],
        }
        return [
            Need(
                tuple(RunSpec(cell, kind, commit) for cell, commit in itertools.product(own, commits)),
                FEW.get(kind, rounds) if few else rounds,
            )
            for kind, own in cells.items()
            if own
        ]

    return experiment.extend(wanted)


def record_public(name: str, rounds: int, file: Path) -> None:
    """In a process of its own, which can import the program."""
    program = CATALOGUE[name]
    (folder := WORK / file.name).mkdir()
    env = field.prepare(program, program.short, default_cache(), folder).installed.env
    command = [sys.executable, "-m", __name__, name, str(rounds), str(folder), str(file)]
    subprocess.run(command, env={**os.environ, **env}, check=True)


def _main(name: str, rounds: str, folder: str, file: str) -> None:
    program, kernel = CATALOGUE[name], Kernel
    inputs: Sequence[object] = [program.short]
    if isinstance(program.run, field.Call):
        sys.path.insert(0, folder)
        kernel = Function.of(importlib.import_module("field_kernel").kernel, Path(folder))
    else:
        command, *arguments = program.run.words
        kernel, inputs = Command((command,), Path(folder)), [arguments]
    counts = {"threads": [1], "ranks": [1, 2]} if isinstance(program.run, field.MpiCommand) else {}
    sweep = record(kernel, None, int(rounds), few=True, inputs=inputs, rate=0.2, **counts)
    Path(file).write_bytes(codec.encode(sweep))


if __name__ == "__main__":
    _main(*sys.argv[1:])
