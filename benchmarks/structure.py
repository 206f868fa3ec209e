"""Structural efficiency against arithmetic, for programs that compute, on every runtime that is covered.

Those that are held out were written after the method was fixed. Needs oneTBB, clang, MPI,
mpi4py, cargo and Debian's librust-rayon-dev.
"""

from __future__ import annotations

import functools
import math
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.harness import KERNELS, WORK, header, job, row, sources
from benchmarks.kernels.structure import in_python
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.model import Cell, Need, Sweep
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.program import Kernel
from pytest_pascal.verdicts.wording import why_no_replay
from tests.scripted import Silence

COUNTS = (16, 64)  # At the second, a thread has about 20 ms of work.
REPLAYS = 3  # as for a verdict; --effort scales it
RANKS = "structure/held_out_ranks.py"
CLOSE, TOO_LOW = 0.05, 0.1  # The targets are 90% that are close, and none too low.


class Case(NamedTuple):
    name: str
    kernel: Callable[[], Kernel]
    input: str
    work: float  # on one thread
    span: Callable[[int], float]  # with a CPU for each of so many threads
    mpi: bool = False

    def truth(self, count: int) -> float:
        return self.work / count / self.span(count)


def compiled(file: str, name: str, work: float, span: Callable[[int], float], compiler: str = "") -> Case:
    mpi, libraries = file.startswith("ranks"), ("tbb",) * file.endswith(".cpp")

    def kernel() -> Sources:
        flags = ["-std=c++20", *(f"-l{each}" for each in libraries)] * bool(libraries)
        return sources(f"structure/{file}", *flags, mpi=mpi, compiler=compiler or None)

    return Case(name + f", {compiler}" * bool(compiler), kernel, f"'{name}' __nt__", work, span, mpi)


def python(name: str, kernel: Callable, work: float, span: Callable[[int], float], given: str = "") -> Case:
    return Case(name, lambda: Function.of(kernel, KERNELS), given, work, span)


@functools.cache
def rayon() -> Command:
    subprocess.run(["cp", "-r", KERNELS / "structure/rayon", WORK], check=True)
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=WORK / "rayon", check=True)
    return Command((str(WORK / "rayon/target/release/on_rayon"),), KERNELS)


def rounds(jobs: int, count: int) -> int:
    return math.ceil(jobs / count)


def one_long_task(count: int) -> float:
    return max(32, 4 * rounds(128, count))


DEVELOPMENT = [
    compiled("openmp.c", "perfect", 512, lambda p: 512 / p),
    compiled("openmp.c", "steps", 512, lambda p: 512 / p),
    compiled("ranks.c", "even ranks", 512, lambda p: 512 / p),
    compiled("openmp.c", "amdahl", 522, lambda p: 10 + 512 / p),
    compiled("openmp.c", "ramp", 512, lambda p: 1024 / p * (1 - 0.5 / p)),
    compiled("openmp.c", "critical", 512, lambda p: 0.9 + 51.2),
    compiled("openmp.c", "chains", 512, lambda p: 64),
    compiled("openmp.c", "chains", 512, lambda p: 64, "clang"),
    compiled("openmp.c", "taskwait", 576, lambda p: 48),
    compiled("openmp.c", "taskloop", 512, lambda p: 2 * rounds(256, p)),
    compiled("openmp.c", "tree", 512, lambda p: 512 / p, "clang"),
    compiled("openmp.c", "ordered", 512, lambda p: max(1.9 + 25.6, 512 / p + 0.1 * (p - 1))),
    compiled("openmp.c", "doacross", 512, lambda p: 2 * 31),
    compiled("openmp.c", "nested", 512, lambda p: 512 / p),
    compiled("openmp.c", "spin", 528, lambda p: 16 + 512 / p),
    compiled("openmp.c", "repeated", 392, lambda p: 8 + 384 / p),
    compiled("threads.cpp", "pool", 768, lambda p: 6 * rounds(128, p)),
    compiled("threads.cpp", "starved pool", 480, lambda p: 20 * rounds(24, p)),
    compiled("threads.cpp", "counter", 512, lambda p: 512 / p),
    compiled("threads.cpp", "tbb", 1024, lambda p: 1024 / p),
    compiled("threads.cpp", "par", 532, lambda p: 20 + 512 / p),
    compiled("threads.cpp", "fork", 544, lambda p: 32 + 512 / p),
    compiled("ranks.c", "iallreduce", 544, lambda p: 32 + 512 / p),
    compiled("ranks.c", "iprobe", 512, lambda p: (p + 3) * 128 / p),
    Case("rayon", rayon, "20 512", 532, lambda p: 20 + 512 / p),
    python("Python threads, under the GIL", in_python.gil, 1, lambda p: 1),
    python("Python threads, hashing", in_python.released_gil, 128, lambda p: rounds(128, p)),
    python("multiprocessing, fork", in_python.processes, 512, one_long_task, "fork"),
    python("multiprocessing, forkserver", in_python.processes, 512, one_long_task, "forkserver"),
]
HELD_OUT = [
    compiled("held_out.c", "wavefront", 432, lambda p: 3 * 23),
    compiled("held_out.c", "wavefront", 432, lambda p: 3 * 23, "clang"),
    compiled("held_out.c", "taskgroup", 480, lambda p: 12 * rounds(40, p)),
    compiled("held_out.c", "producer", 450, lambda p: 54),
    compiled("held_out.c", "dynamic", 400, lambda p: 2 * rounds(200, p)),
    compiled("held_out.c", "barriers", 528, lambda p: 16 + 512 / p),
    compiled("held_out.c", "semaphore", 384, lambda p: 48),
    compiled("held_out.c", "merge", 385, lambda p: 384 / p + p),
    compiled("held_out.c", "yield", 396, lambda p: 12 + 384 / p),
    compiled("held_out.cpp", "pipeline", 416, lambda p: 35),
    compiled("held_out.cpp", "async", 576, lambda p: 768 / p),
    python("joblib", in_python.with_joblib, 12, lambda p: 1),
    Case("mpi4py", lambda: Command((sys.executable, RANKS), KERNELS), "", 408, lambda p: 24 + 384 / p, True),
]


def bounds(case: Case, replays: int) -> list[float | str]:
    """At each count: the bound, or why it is withheld."""
    counts = {"ranks": [1], "threads": [1]} if case.mpi else {"threads": [1]}
    planned = job(case.kernel(), inputs=[case.input], repetitions=3, **counts)
    experiment = LocalExperiment(planned, Silence())
    sweep, found = conduct(planned, experiment, lambda sweep: None), []

    def wanted(cell: Cell, sweep: Sweep) -> tuple[Need, ...]:
        return needs.replays(Estimates(sweep), cell, replays)

    for cell in (sweep.cells_at(count)[0] for count in COUNTS):
        estimates = Estimates(experiment.extend(functools.partial(wanted, cell)))
        found.append(estimates.structural_efficiency(cell) or why_no_replay(estimates, cell))
    return found


def table(title: str, cases: list[Case], replays: int) -> None:
    header([title, *(f"{count} threads: bound, truth" for count in COUNTS)])
    errors: dict[int, list[float]] = {count: [] for count in COUNTS}
    reasons = []
    for case in cases:
        found = list(zip(bounds(case, replays), map(case.truth, COUNTS), strict=True))
        for count, (bound, truth) in zip(COUNTS, found, strict=True):
            errors[count] += [] if isinstance(bound, str) else [bound - truth]
        reasons += [f"{case.name}: {bound}" for bound, _ in found if isinstance(bound, str)]
        row(case.name, *(f"{'none' if isinstance(b, str) else f'{b:.2f}'}, {t:.2f}" for b, t in found))
    print()
    for count, own in errors.items():
        close, low = sum(abs(error) <= CLOSE for error in own), sum(error < -TOO_LOW for error in own)
        print(f"At {count}: {close} of {len(cases)} within {CLOSE}; {low} too low by over {TOO_LOW}")
    print(f"{len(reasons)} withheld (target at most 10%)", *reasons, sep="\n  ")


def main(effort: float, only: str) -> None:
    for title, cases in (("Program", DEVELOPMENT), ("Held out", HELD_OUT)):
        wanted = only.split("|")
        if chosen := [case for case in cases if title in wanted or any(w in case.name for w in wanted)]:
            table(title, chosen, max(round(REPLAYS * effort), 1))
