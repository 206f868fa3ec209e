"""What the benchmarks share."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.field import program as field
from benchmarks.field.catalogue import CATALOGUE
from benchmarks.field.install import default_cache
from pytest_pascal.commits.counterparts import Reference
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Job
from pytest_pascal.model import Sweep
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.program import Kernel
from pytest_pascal.settings.measuring import resolve
from tests.scripted import Silence

KERNELS = Path(__file__).resolve().parent / "kernels"
EXAMPLES = KERNELS.parent.parent / "example_project"
WORK = Path(tempfile.mkdtemp(prefix="pascal-benchmark-"))
atexit.register(shutil.rmtree, WORK, ignore_errors=True)


def sources(name: str | Path, *flags: str, mpi: bool = False, compiler: str | None = None) -> Sources:
    return Sources((KERNELS / name,), KERNELS, (f"-I{KERNELS}", *flags), mpi=mpi, compiler=compiler)


def built(kernel: Sources) -> str:
    return kernel.prepare(WORK, mpi=False).argv[0]


def public_commands(only: str = "") -> Iterator[tuple[str, Command, list[str]]]:
    """The yardstick's plain commands with `only` in their names, each installed, with its arguments."""
    for program in CATALOGUE.values():
        if type(program.run) is field.Command and only in program.name:
            folder = Path(tempfile.mkdtemp(prefix=program.name, dir=WORK))
            env = field.prepare(program, program.short, default_cache(), folder).installed.env
            command, *arguments = program.run.words
            path = shutil.which(command, path=env.get("PATH")) or command
            yield program.name, Command((path,), folder, env=env), arguments


def job(kernel: Kernel, against: Kernel | None = None, explain: bool = False, **settings: object) -> Job:
    earlier = Reference("before", against, KERNELS) if against else None
    resolved = resolve(("the benchmark", {"threads": [1, 2], **settings}))
    return Job("benchmark", kernel, resolved, KERNELS, WORK, reference=earlier, explain=explain)


def measure(
    kernel: Kernel, against: Kernel | None = None, explain: bool = False, **settings: object
) -> Sweep:
    planned = job(kernel, against, explain, **settings)
    return conduct(planned, LocalExperiment(planned, Silence()), lambda sweep: None)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(columns: Sequence[str]) -> None:
    print()
    row(*columns)
    print("|" + "---|" * len(columns))
