"""The truth: full runs without the plugin."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.field.process import FieldError, check
from benchmarks.field.program import Call, MpiCommand, Workload

COUNTS = (1, 2)
LIMIT = 600  # seconds for one run
POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS")
MPI_LAUNCHER = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n")
TIME_CALL = """\
import pathlib, sys, time
from field_kernel import kernel
begun = time.perf_counter()
kernel(int(sys.argv[1]), int(sys.argv[2]))
pathlib.Path("seconds").write_text(repr(time.perf_counter() - begun))
"""


@dataclass(frozen=True)
class PlainRun:
    round: int
    threads: int
    seconds: float  # of the part that the plugin times
    wall: float  # of the whole command, with imports or the MPI launcher


def physical_cores() -> list[int]:
    """One usable CPU of each core."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def plain_run(workload: Workload, threads: int, round: int) -> PlainRun:
    cores = physical_cores()
    if threads > len(cores):
        raise FieldError(f"the truth needs {threads} cores, and this machine has {len(cores)}")
    cpus = ",".join(str(cores[(round + offset) % len(cores)]) for offset in range(threads))
    run = workload.program.run
    pool_size = 1 if isinstance(run, MpiCommand) else threads
    env = {**workload.installed.env, **dict.fromkeys(POOL_SIZES, str(pool_size))}

    def timed(*words: str) -> float:
        return check(["taskset", "--cpu-list", cpus, *words], workload.folder, LIMIT, env).seconds

    if isinstance(run, Call):
        wall = timed(sys.executable, "-c", TIME_CALL, str(threads), str(workload.size))
        seconds = float((workload.folder / "seconds").read_text())
    elif isinstance(run, MpiCommand):
        wall = timed(*MPI_LAUNCHER, str(threads), *run.words)
        seconds = wall - timed(*MPI_LAUNCHER, str(threads), *shlex.split(run.empty))
    else:
        seconds = wall = timed(*(word.replace("__nt__", str(threads)) for word in run.words))
    return PlainRun(round, threads, seconds, wall)


def plain_round(workload: Workload, round: int) -> list[PlainRun]:
    """One run at each count. The order alternates, so that a drift in speed favours neither."""
    return [plain_run(workload, threads, round) for threads in COUNTS[:: -1 if round % 2 else 1]]
