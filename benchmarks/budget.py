"""Whether a test of a real program that wants every kind of run ends within its planned rounds and budget."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence

from benchmarks.harness import header, job, measure, public_commands, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.engine.budget import Budget
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.model import Commit, Need, RunSpec, Sweep
from pytest_pascal.programs.program import Kernel
from tests.scripted import Silence

BUDGET, OVERRUN = 5, 1.1
CLOSE_MISS = 0.003  # too close to decide, so that the test uses all that it may
REGIONS = 240_000


class _Timed(LocalExperiment):
    begun = planned = 0.0

    def _planned_rounds(self, budget: Budget) -> None:
        self.begun = time.monotonic()
        super()._planned_rounds(budget)

    def _required_runs(self, sweep: Sweep) -> list[Need]:
        """It is last asked when the runs that need no budget are over."""
        self.planned = time.monotonic() - self.begun - self._rounds.surveying
        return super()._required_runs(sweep)

    def slowest_analysis(self) -> str:
        """Beside the run that it read."""
        runner = self._runners[Commit.TESTED]
        latest = filter(None, (runner.log.latest(run.cell, run.kind) for run in runner.log.sweep().runs))
        extra = [(runner.cost(RunSpec(run.cell, run.kind)) - run.wall, run) for run in latest]
        seconds, run = max((each for each in extra if math.isfinite(each[0])), key=lambda each: each[0])
        return f"{seconds:.2f} for a {run.kind} run of {run.wall:.2f}"


def _kernels(only: str) -> Iterator[tuple[str, Kernel, Sequence[str]]]:
    if only in (name := f"{REGIONS:,} regions"):
        yield name, sources("gate.c", "-DPASCAL_DISABLE", f"-DSTEPS={REGIONS}"), ["1"]
    yield from public_commands(only)


def main(effort: float, only: str) -> None:
    header(
        [
            "Program",
            "Planned rounds, s",
            "The test, s",
            "Over planned and budget",
            "Target",
            "Slowest analysis, s",
        ]
    )
    for name, kernel, arguments in _kernels(only):
        first = measure(kernel, inputs=[arguments], budget=0)
        limit = Estimates(first).efficiency(first.cells[-1]) + CLOSE_MISS
        settings = {"min_efficiency": limit, "min_structural_efficiency": {32: 0.01}, "budget": BUDGET}
        planned = job(kernel, explain=True, margin=0, inputs=[arguments], rate=0.2, **settings)
        experiment, begun = _Timed(planned, Silence()), time.monotonic()
        conduct(planned, experiment, lambda sweep: None)
        seconds = time.monotonic() - begun
        ratio = seconds / (experiment.planned + BUDGET)
        target = f"{OVERRUN}: {'met' if ratio <= OVERRUN else 'MISSED'}"
        row(
            name,
            f"{experiment.planned:.1f}",
            f"{seconds:.1f}",
            f"{ratio:.2f}",
            target,
            experiment.slowest_analysis(),
        )
