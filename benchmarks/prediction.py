"""Predicted times against public measurements on large machines, and against two threads here.

The programs are ours. Each has the one-thread time and the number of events of one that was measured.
The built-in prices of regions, barriers, locks and processes were read off those same measurements.
"""

from __future__ import annotations

import dataclasses
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.harness import KERNELS, WORK, built, header, job, public_commands, row, sources
from benchmarks.kernels import pool_of_tasks
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Job
from pytest_pascal.engine.pricing import measure_target
from pytest_pascal.errors import PascalError
from pytest_pascal.programs.function import Function
from pytest_pascal.result import Result
from pytest_pascal.run.machine import detect
from tests.scripted import Silence

COUNTS = (1, 2, 4, 8, 16, 32, 64)
JUDGED_FROM = 8
MOST_EVENTS = 10_000_000
TRIAL = 10_000_000  # units of work, by whose time the programs get their lengths


class Measured(NamedTuple):
    name: str
    by: str  # on GitHub
    kind: str
    events: int
    seconds: tuple[float, ...]  # at each of COUNTS


HPC, STENCIL = "benedict-armstrong/hpc", "arleswasb/projeto_PP_13"
PUBLIC = [
    Measured("conjugate gradients", HPC, "regions", 22037, (0.253, 0.1547, 0.1228, 0.09957, 0.1251)),
    Measured("conjugate gradients, larger", HPC, "regions", 37289, (1.266, 0.6627, 0.4574, 0.299, 0.2317)),
    Measured(
        "stencil", STENCIL, "barriers", 8000, (0.1094, 0.06059, 0.03832, 0.0331, 0.03277, 0.03697, 0.0504)
    ),
    Measured(
        "stencil, larger", STENCIL, "barriers", 8000, (1.472, 0.7638, 0.3916, 0.2093, 0.1252, 0.0862, 0.07823)
    ),
    Measured(
        "stencil, over two sockets",
        STENCIL,
        "barriers",
        8000,
        (1.487, 0.8126, 0.4445, 0.2568, 0.1712, 0.121, 0.1143),
    ),
    Measured(
        "process pool",
        "sueszli/julia-gone-wild",
        "pool",
        36,
        (0.2762, 0.1463, 0.08491, 0.06856, 0.07305, 0.09733),
    ),
    Measured(
        "critical section",
        "paulmyr/DD2356-MethodsHPC",
        "critical",
        10**8,
        (1.105, 2.151, 3.374, 4.911, 6.705, 8.593, 10.5),
    ),
]


def result_of(planned: Job) -> Result:
    experiment = LocalExperiment(planned, Silence())
    return Result(conduct(planned, experiment, lambda sweep: None), Path(), extend=experiment.extend)


def units_for(seconds: float, work: Callable[[], object]) -> int:
    begun = time.perf_counter()
    work()
    return round(TRIAL * seconds / (time.perf_counter() - begun))


def scaled_down(measured: Measured) -> Measured:
    """Keeps a replay short. Time and events are cut alike, which changes no ratio."""
    share = min(MOST_EVENTS / measured.events, 1)
    return measured._replace(
        events=round(measured.events * share), seconds=tuple(share * each for each in measured.seconds)
    )


def like(measured: Measured) -> Job:
    if measured.kind == "pool":
        steps = units_for(measured.seconds[0], lambda: pool_of_tasks.task(TRIAL))
        return job(Function.of(pool_of_tasks.pool, KERNELS), inputs=[steps])
    kernel = sources("events.c")
    trial = [built(kernel), "regions", "1", str(TRIAL)]
    units = units_for(
        measured.seconds[0], lambda: subprocess.run(trial, env={"OMP_NUM_THREADS": "1"}, check=True)
    )
    return job(kernel, inputs=[f"{measured.kind} {measured.events} {units}"])


def against_clusters(only: str) -> None:
    judged = [count for count in COUNTS if count >= JUDGED_FROM]
    header(
        [
            "Like",
            "One thread: here, there",
            *(f"{count}: predicted, measured" for count in judged),
            "Best count",
        ]
    )
    errors, covered, near = [], [], []
    for measured in (scaled_down(each) for each in PUBLIC if only in each.name):
        result, seconds, cells = (
            result_of(like(measured)),
            dict(zip(COUNTS, measured.seconds, strict=False)),
            [],
        )
        times = {count: result.predicted_time(count) for count in seconds if count >= JUDGED_FROM}
        for count, predicted in times.items():
            errors.append(abs(predicted / seconds[count] - 1))
            covered.append(predicted.low <= seconds[count] <= predicted.high)
            cells.append(f"{predicted.shown(3)}, {seconds[count]:.3f}")
        best = next(count for count, each in seconds.items() if each <= 1.05 * min(seconds.values()))
        found = min(result.best_threads, max(seconds))
        near.append(best / 2 <= found <= 2 * best)
        cells += ["-"] * (len(judged) - len(cells))
        row(measured.name, f"{result.time(1):.3f}, {seconds[1]:.3f}", *cells, f"{found}, {best}")
    if errors:
        print(f"\nMean error {fmean(errors):.0%} (target 20%), and {max(errors):.0%} at worst")
        print(f"{sum(covered)} of {len(covered)} ranges cover the measurement (target 80%)")
        print(f"{sum(near)} of {len(near)} best counts are within a factor of two (target all)")


def against_two_threads(only: str) -> None:
    target = measure_target(detect(), WORK, lambda text: None)
    header(["Program", "Efficiency at 2", "Bound", "Predicted"])
    errors = []
    for name, command, arguments in public_commands(only):
        planned = job(command, inputs=[subprocess.list2cmdline(arguments)], repetitions=5)
        try:
            result = result_of(dataclasses.replace(planned, target=target))
            found = result.structural_efficiency(2), result.predicted_efficiency(2)
        except PascalError as error:
            row(name, "-", "-", str(error).splitlines()[0])
            continue
        errors.append([abs(result.efficiency(2) / each - 1) for each in found])
        row(name, *(f"{each:.3f}" for each in (result.efficiency(2), *found)))
    if errors:
        bound, predicted = map(fmean, zip(*errors, strict=True))
        print(f"\nMean error in time: {predicted:.1%} with its own profile, {bound:.1%} by the bound alone")


def main(effort: float, only: str) -> None:
    if only != "yardstick":
        against_clusters("" if only == "clusters" else only)
    if only in ("", "yardstick"):
        against_two_threads("")
