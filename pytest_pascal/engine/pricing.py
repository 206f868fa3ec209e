"""Measures this machine's profile: what working together costs at each count that it has."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

from pytest_pascal import stats
from pytest_pascal.engine.experiment import local_executor
from pytest_pascal.engine.job import Job
from pytest_pascal.engine.plan import plan_sweep
from pytest_pascal.errors import BuildError, PascalError, RunError, TooFewCoresError
from pytest_pascal.model import Run, RunKind, RunSpec
from pytest_pascal.model.target import Price, Target
from pytest_pascal.private.start import Start
from pytest_pascal.programs import native
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.run.machine import Machine
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.trace.events import NANOSECOND

SOURCES = native.ROOT / "prices"
REPORTED = re.compile(r"^price (\w+) (\S+)$", re.MULTILINE)
WAITED = re.compile(r"^waited (\d+)$", re.MULTILINE)
MOST_WAITED = 0.15  # of a run, by one thread for its CPU

Say = Callable[[str], None]


def undisturbed_prices(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """Gives what the runs printed. Beside other work, a region would seem to cost a whole time slice."""
    printed = [(run.output.stdout, run.wall) for run in runs if run.output]
    alone = [
        text
        for text, wall in printed
        if max(map(int, WAITED.findall(text)), default=0) * NANOSECOND < MOST_WAITED * wall
    ]
    if not alone:
        raise PascalError(
            "other processes used the CPUs, which would make every cost far too high, so no profile was "
            "saved. Measure it where nothing else runs, as in a job with --exclusive."
        )
    return REPORTED.findall("\n".join(alone))


def _prices(kernel: Sources, machine: Machine, cache: Path, say: Say) -> Iterator[tuple[Price, int, float]]:
    """Runs the kernel as a test's would be, with the same CPUs and launcher, but without hooks."""
    settings = Settings(instrument="none", thread_check=False)
    job = Job("doctor", kernel, settings, Path.cwd(), cache, start=Start())
    program = kernel.prepare(cache, kernel.mpi)
    plan = plan_sweep(job, program, machine)
    with contextlib.closing(local_executor(job, program, plan, machine)) as executor:
        for cell in (cell for cell in plan.cells if cell.workers > 1):
            say(f"measuring at {plan.describe(cell)}")
            spec = RunSpec(cell, RunKind.FULL, timeout=settings.timeout, hooks=False)
            runs = [executor.run(spec).run for _ in range(stats.FEWEST)]
            for name, seconds in undisturbed_prices(runs):
                yield Price(name), cell.workers, float(seconds)


def measure_target(machine: Machine, cache: Path, say: Say) -> Target:
    if machine.cores < 2:
        raise TooFewCoresError(
            f"a profile takes two cores or more, and {machine.why_no_more()}. Run it on a larger machine."
        )
    found = list(_prices(Sources((SOURCES / "threads.c",), Path.cwd()), machine, cache, say))
    try:
        found += _prices(Sources((SOURCES / "ranks.c",), Path.cwd(), mpi=True), machine, cache, say)
    except (BuildError, RunError) as error:
        say(f"Messages keep their built-in costs: {str(error).splitlines()[0]}")
    readings: dict[Price, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for price, workers, seconds in found:
        readings[price][workers].append(seconds)
    medians = {price: {count: median(each) for count, each in own.items()} for price, own in readings.items()}
    return Target(f"{machine.hardware.cpu or 'a measured machine'} with {machine.cores} cores", medians)
