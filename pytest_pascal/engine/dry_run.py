"""Says what a job would do on this machine, and what that cost the last time."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks.evidence import Evidence
from pytest_pascal.engine import plan
from pytest_pascal.engine.job import Job, Progress, Wanted
from pytest_pascal.engine.rounds import USUAL_ROUNDS
from pytest_pascal.errors import DryRun, FileError
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.measure.machine import detect
from pytest_pascal.model import Sweep
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.settings.measuring import THRESHOLDS


def _file(job: Job) -> Path:
    return job.cache / "costs" / digest(job.name, job.kernel.identity(), job.settings.rate)[:24]


def remember_costs(job: Job, sweep: Sweep) -> None:
    evidence = Evidence(sweep)
    costs = {sweep.tag(cell): median(run.wall for run in evidence.runs(cell)) for cell in evidence.cells}
    with contextlib.suppress(FileError):
        write_atomically(_file(job), json.dumps(costs))


def _round_cost(job: Job, sweep: Sweep) -> float | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        costs = json.loads(_file(job).read_bytes())
        return sum(float(costs[sweep.tag(cell)]) for cell in sweep.cells)
    return None


def describe(job: Job) -> str:
    settings, machine = job.settings, detect(allowed=set(job.cpus))
    mpi = settings.ranks is not None or getattr(job.kernel, "mpi", False)
    cells = plan.grid(settings, machine.cores, mpi)
    cells = [cell for cell in cells if settings.oversubscribe or cell.workers <= machine.usable]
    sweep = Sweep(job.name, [input_label(value) for value in settings.inputs], cells, mpi="mpi" * mpi)
    commits = 2 if job.reference and job.reference.kernel else 1
    seconds = _round_cost(job, sweep)
    cheap = commits == 1 and (seconds or 0) * USUAL_ROUNDS < settings.budget / 2
    rounds = (
        int(settings.repetitions)
        if settings.repetitions != "auto"
        else USUAL_ROUNDS
        if cheap
        else stats.FEWEST
    )
    counts = ", ".join(map(str, sorted({cell.workers for cell in cells})))
    limits = [
        f"{name}={getattr(settings, name)}" for name in THRESHOLDS if getattr(settings, name) is not None
    ]
    limits += [f"against {job.reference.name}"] if job.reference else []
    planned = (seconds or 0) * rounds * commits
    return "\n".join(
        [
            f"{job.name}: {job.kernel.identity()}, rate {plan.rate_label(settings)}",
            f"  {rounds} rounds of {len(cells) * commits} runs: {counts} {'ranks' if mpi else 'threads'}, "
            f"{len(sweep.inputs)} input(s), {commits} commit(s)",
            f"  checks: {', '.join(limits) or 'none'}; further runs for up to {settings.budget:g} s",
            "  likely cost: unknown until it has run here once at this rate"
            if seconds is None
            else f"  likely cost: {planned:.3g} s as it last ran here, "
            f"and at most {planned + settings.budget:.3g} s",
        ]
    )


class DryExperiment:
    sweep: Sweep | None = None

    def __init__(self, job: Job, progress: Progress) -> None:
        self._job = job

    def run(self) -> None:
        raise DryRun(describe(self._job))

    def extend(self, wanted: Wanted) -> Sweep:
        raise DryRun(describe(self._job))
