"""Says what a job would do on this machine, and what that cost the last time."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pytest_pascal import clock
from pytest_pascal.analysis.evidence import Evidence
from pytest_pascal.engine import plan
from pytest_pascal.engine.budget import Clock
from pytest_pascal.engine.job import Job, Progress, Wanted
from pytest_pascal.errors import DryRun, FileError
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.model import Sweep
from pytest_pascal.run.machine import detect
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.settings.measuring import THRESHOLDS


def _file(job: Job) -> Path:
    return job.cache / "costs" / digest(job.name, job.kernel.identity(), job.settings.rate)[:24]


class _Costs(NamedTuple):
    """Seconds."""

    round: float  # of one commit's timed runs
    beside: float  # the planned rounds' surveys, full runs and reading
    further: float  # everything after them
    is_cut: bool


class CostMeter:
    """Times the parts of a job, for later dry runs."""

    def __init__(self, job: Job, now: Clock) -> None:
        self._job, self._now, self._begun = job, now, now()

    def planned(self, sweep: Sweep, optional: float) -> None:
        """Notes the end of the planned rounds, among which `optional` seconds were the budget's."""
        self._sweep, self._planned = sweep, self._now() - self._begun - optional

    def further(self) -> None:
        self._further = self._now() - self._begun - self._planned

    def remember(self) -> None:
        _remember(self._job, self._sweep, self._now() - self._begun - self._further, self._further)


def _remember(job: Job, planned: Sweep, seconds: float, further: float) -> None:
    """`planned`: the sweep after its planned rounds, which took `seconds`."""
    evidence = Evidence(planned)
    sides = planned, planned.reference if job.reference and job.reference.kernel else None
    beside = seconds - sum(run.wall for side in sides if side for run in side.timed_runs)
    # An input may hold a secret, and CI keeps this cache.
    cells = {
        digest(planned.tag(cell)): fmean(run.wall for run in evidence.runs(cell)) for cell in evidence.cells
    }
    is_cut = planned.has_marked_cuts
    with contextlib.suppress(FileError):
        kept = {"cells": cells, "beside": max(beside, 0), "further": further, "cut": is_cut}
        write_atomically(_file(job), json.dumps(kept))


def _last_costs(job: Job, sweep: Sweep) -> _Costs | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads(_file(job).read_bytes())
        one_round = sum(float(kept["cells"][digest(sweep.tag(cell))]) for cell in sweep.cells)
        return _Costs(one_round, float(kept["beside"]), float(kept["further"]), bool(kept["cut"]))
    return None


def _likely_cost(job: Job, costs: _Costs | None, rounds: int, budget: float) -> str:
    if not costs:
        return "unknown until it has run here once at this rate"
    planned = costs.round * rounds + costs.beside
    left = max(job.deadline - clock.now(), 0)
    likely, most = (min(planned + further, left) for further in (min(costs.further, budget), budget))
    return f"{likely:.3g} s as it last ran here, and about {most:.3g} s if it uses all of its budget"


def describe(job: Job) -> str:
    settings, machine = job.settings, detect(allowed=set(job.cpus))
    mpi = settings.ranks is not None or getattr(job.kernel, "mpi", False)
    cells = plan.grid(settings, machine.cores, mpi)
    cells = [cell for cell in cells if settings.oversubscribe or cell.workers <= machine.usable]
    sweep = Sweep(job.name, [input_label(value) for value in settings.inputs], cells, mpi="mpi" * mpi)
    commits = 2 if job.reference and job.reference.kernel else 1
    costs = _last_costs(job, sweep)
    is_judged = commits > 1 or settings.min_efficiency is not None or settings.min_speedup is not None
    rounds = plan.planned_rounds(settings, is_judged, costs.is_cut if costs else settings.rate != 1)
    budget = settings.budget_for(costs.round * commits if costs else 0)
    most = f"{budget:.3g} s" if costs or settings.budget != "auto" else f"ten rounds or {budget:g} s"
    counts = ", ".join(map(str, sorted({cell.workers for cell in cells})))
    limits = [
        f"{name}={getattr(settings, name)}" for name in THRESHOLDS if getattr(settings, name) is not None
    ]
    limits += [f"against {job.reference.name}"] if job.reference else []
    rate = plan.rate_label(settings) + (" if it has marks" if settings.rate is None else "")
    return "\n".join(
        [
            f"{job.name}: {job.kernel.identity()}, rate {rate}",
            f"  {rounds} rounds of {len(cells) * commits} runs: {counts} {'ranks' if mpi else 'threads'}, "
            f"{len(sweep.inputs)} input(s), {commits} commit(s)",
            f"  checks: {', '.join(limits) or 'none'}; further runs for up to {most}",
            f"  likely cost: {_likely_cost(job, costs, rounds * commits, budget)}",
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
