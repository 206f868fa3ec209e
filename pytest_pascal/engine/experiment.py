"""Carries a job out on this machine: first the planned rounds, then whatever the verdicts still want."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_pascal.checks import comparison, verdicts
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.verdicts import Judgement
from pytest_pascal.diagnosis import probes
from pytest_pascal.diagnosis.keeping import edited_files, keep_sources
from pytest_pascal.engine import notices as remarks
from pytest_pascal.engine import plan
from pytest_pascal.engine.job import Job, Journal, Progress
from pytest_pascal.engine.regression import RegressionJudge, explain_regressions
from pytest_pascal.engine.runner import Order, Sweeper
from pytest_pascal.errors import AbsentKernelError, BuildError, PascalError, RunError
from pytest_pascal.kernels.program import Program
from pytest_pascal.measure.local import LocalExecutor
from pytest_pascal.measure.machine import Machine, detect
from pytest_pascal.measure.request import Executor
from pytest_pascal.model import Cell, Role, Sweep, Verdict
from pytest_pascal.settings.measuring import MAX_REPETITIONS

FEWEST_ROUNDS = 3
USUAL_ROUNDS = 5  # at a rate of 0.2, these sample every iteration once
MOST_EXTRA_ROUNDS = 40
FULL_ROUNDS = 3
STORED_REPLAYS = 5
FIRST_PROBE_ROUND = MAX_REPETITIONS  # clear of the timed rounds' numbers

ExecutorFactory = Callable[[Job, Program, Sweep, Machine], Executor]


def local_executor(job: Job, program: Program, sweep: Sweep, machine: Machine) -> Executor:
    program = program.under(job.settings)
    return LocalExecutor(program, sweep, job.settings.inputs, machine, job.cache, job.echo)


class LocalExperiment:
    def __init__(
        self,
        job: Job,
        progress: Progress,
        journal: Journal | None = None,
        resumed: list[Sweep] | None = None,
        machine: Machine | None = None,
        executor: ExecutorFactory = local_executor,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.job, self.settings = job, job.settings
        self.sweeps: list[Sweep] = []
        self._progress, self._journal, self._resumed = progress, journal, resumed or []
        self._machine = machine or detect(allowed=set(job.cpus))
        self._executor, self._clock = executor, clock
        self._sides: list[Sweeper] = []
        self._settled: list[Verdict] = []
        self._rounds = 0

    def prepare(self) -> None:
        job = self.job
        self._progress.update("building")
        self._add_side(job)
        self._checks, self._settled = plan.plan_checks(self.sweeps[0], self.settings)
        earlier = job.earlier
        self._regression = earlier and RegressionJudge(
            self.settings.tolerance, earlier.reference, bool(earlier.kernel)
        )
        if earlier and earlier.absent:
            self._give_up_comparing(AbsentKernelError(earlier.absent))
        elif earlier and earlier.kernel and earlier.root:
            try:
                self._add_side(
                    replace(job, kernel=earlier.kernel, root=earlier.root, cache=earlier.cache or job.cache)
                )
            except BuildError as error:
                self._give_up_comparing(error)

    def _add_side(self, job: Job) -> None:
        program = job.kernel.prepare(job.cache, self.settings.ranks is not None)
        sweep, side = plan.plan_sweep(job, program, self._machine), len(self._sides)
        sweep.seed = self.sweeps[0].seed if side else sweep.seed
        if side < len(self._resumed):
            kept = self._resumed[side]
            if (kept.fingerprint, kept.cells, kept.hardware.cpu) == (
                sweep.fingerprint,
                sweep.cells,
                sweep.hardware.cpu,
            ):
                sweep = replace(kept, verdicts=[], root=sweep.root)
                if timed := sum(run.role == "timed" for run in sweep.runs):
                    sweep.notes = [note for note in sweep.notes if not note.startswith("Resumed")]
                    sweep.note(f"Resumed: {timed} runs were kept from an earlier job.")
            else:
                sweep.note("Earlier runs were not resumed: the kernel or the machine has changed since.")
        executor = self._executor(job, program, sweep, self._machine)
        self.sweeps.append(sweep)
        self._sides.append(Sweeper(sweep, self.settings, executor, self._progress, self._journal, side))

    def _give_up_comparing(self, error: PascalError) -> None:
        """A kernel that the other commit lacks is new. One that it cannot build or run is in doubt."""
        reference = self.job.earlier.reference if self.job.earlier else ""
        headline, *details = str(error).splitlines()
        for side in self._sides[1:]:
            side.executor.close()
        del self._sides[1:], self.sweeps[1:]
        self._regression = None
        if isinstance(error, AbsentKernelError):
            self.sweeps[0].note(f"Nothing was compared, since this kernel is not at {reference}: {headline}")
        else:
            self._settled.append(
                Verdict(comparison.CHECK, "inconclusive", f"at {reference}, {headline}", None, details)
            )

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        try:
            yield
        finally:
            for side in self._sides:
                side.executor.close()
                keep_sources(side.sweep)

    def run(self) -> None:
        self.prepare()
        sweep = self.sweeps[0]
        sweep.verdicts = list(self._settled)
        try:
            with self._measuring():
                if sweep.cells:
                    self._planned_rounds()
                    self._decide()
                    self._record_more()
        finally:
            if self.job.earlier and self._regression:
                sweep.reference, sweep.earlier = self.job.earlier.reference, self._earlier()

    def _earlier(self) -> Sweep | None:
        return (
            self.sweeps[1] if len(self.sweeps) > 1 else self.job.earlier.sweep if self.job.earlier else None
        )

    def _carry_out(self, orders: list[tuple[Sweeper, Order]], shuffled: bool = True) -> None:
        if shuffled:
            # Runs that are compared stay next to each other in time.
            position = {cell: random.random() for cell in {order.cell.input for _, order in orders}}
            orders.sort(key=lambda pair: (position[pair[1].cell.input], random.random()))
        for side, order in orders:
            if side not in self._sides:
                continue
            try:
                side.carry_out(order)
            except PascalError as error:
                if side is self._sides[0]:
                    raise
                self._give_up_comparing(error)

    def _fill(self, rounds: int, more_follow: bool = False) -> None:
        """Brings every cell to this many timed runs. Verification's full runs go between them."""
        number = self._rounds
        while number < rounds:
            orders = [(side, order) for side in self._sides for order in side.missing(number)]
            self._carry_out(orders, shuffled=number > 0)  # the first round goes from small to large
            number += 1
            done = min(side.finished_rounds() for side in self._sides)
            last_look = done >= USUAL_ROUNDS or (done >= rounds and not more_follow)
            undecided = done <= USUAL_ROUNDS or any(side.awaited for side in self._sides)
            looks = orders and undecided and (done >= FEWEST_ROUNDS or last_look)
            if looks and sum(side.revise(last_look, rounds) for side in self._sides):
                number = 0
            elif number <= FULL_ROUNDS:
                self._verify(number - 1)
        self._rounds = max(rounds, self._rounds)
        for side in self._sides:
            side.replace_disturbed()

    def _verify(self, number: int) -> None:
        side = self._sides[0]
        cells = plan.verified_cells(side.sweep, self.settings)
        cut = [cell for cell in cells if any(run.truncated for run in side.made[cell, "timed"].values())]
        self._carry_out(
            [(side, Order(cell, "full", number)) for cell in cut if number not in side.made[cell, "full"]]
        )

    def _planned_rounds(self) -> None:
        if self.settings.repetitions != "auto":
            self._fill(int(self.settings.repetitions))
            return
        begun = self._clock()
        resumed = [len(runs) for (_, role), runs in self._sides[0].made.items() if role == "timed"]
        self._fill(max([FEWEST_ROUNDS - 1, *resumed]), more_follow=True)
        cheap = (self._clock() - begun) / self._rounds * USUAL_ROUNDS < self.settings.budget / 2
        self._fill(USUAL_ROUNDS if cheap and len(self._sides) == 1 else FEWEST_ROUNDS)

    def _next_probe_round(self) -> int:
        return max(FIRST_PROBE_ROUND - 1, *(side.latest_round for side in self._sides)) + 1

    def _judge(self) -> list[Judgement]:
        estimates = Estimates(self.sweeps[0])
        for check in self._checks:
            if check.name != "min_structural_efficiency" and not estimates.has_ratio(check.cell):
                raise RunError(estimates.sweep.no_such_region(estimates.sweep.judged_region, check.cell))
        confidence = verdicts.confidence_to_fail(len(self._checks))
        judgements = [verdicts.JUDGES[check.name](estimates, check, confidence) for check in self._checks]
        if self._regression and (old := self._earlier()):
            judgements += self._regression.judge(old, estimates.sweep, self._next_probe_round())
        found = [remarks.held_back(estimates, judgement.verdict) for judgement in judgements]
        estimates.sweep.verdicts = [*self._settled, *found]
        return judgements

    def _decide(self) -> None:
        """A few probes are made whatever the budget: without them a long kernel could never fail."""
        deadline = self._clock() + self.settings.budget
        for extra in range(MOST_EXTRA_ROUNDS + 1):
            judgements = self._judge()
            if extra == MOST_EXTRA_ROUNDS or self.sweeps[0].outcome == "fail":
                return
            in_time = self._clock() < deadline
            open_ones = [
                each
                for each in judgements
                if each.wants and (in_time or each.urgent or extra < verdicts.FEWEST_PROBES)
            ]
            made = sum(len(sweep.runs) for sweep in self.sweeps)
            self._extra_round(open_ones, in_time)
            if made == sum(len(sweep.runs) for sweep in self.sweeps):
                return

    def _extra_round(self, judgements: list[Judgement], in_time: bool) -> None:
        number = self._next_probe_round()
        orders: dict[tuple[Sweeper, Order], None] = {}
        for judgement in judgements:
            cell, both = judgement.verdict.cell, judgement.verdict.check == comparison.CHECK
            for role in judgement.wants if cell else ():
                if cell and role != "timed" and (in_time or role != "full"):
                    orders |= dict.fromkeys(
                        (side, Order(cell, role, number)) for side in self._sides[: 1 + both]
                    )
        self._carry_out([*orders, *self._baseline_replays(list(orders))])
        if (
            in_time
            and self.settings.repetitions == "auto"
            and any("timed" in each.wants for each in judgements)
        ):
            self._fill(self._rounds + 1)

    def _baseline_replays(self, orders: list[tuple[Sweeper, Order]]) -> list[tuple[Sweeper, Order]]:
        """A baseline of several ranks is not perfect either, and a replay is taken relative to it."""
        bases = {
            (side, replace(order, cell=side.sweep.baseline(order.cell)))
            for side, order in orders
            if order.role == "structure"
        }
        return [
            (side, order) for side, order in bases if order.cell.workers > 1 and (side, order) not in orders
        ]

    def _record_more(self) -> None:
        sweep = self.sweeps[0]
        if self.job.replay:
            for cell in sweep.cells:
                if cell != sweep.baseline(cell):
                    self._probe(cell, ("structure",), STORED_REPLAYS)
        if self.job.explain or (self.job.explain is None and probes.is_in_question(sweep)):
            probes.gather(sweep, self._probe)
        edited = (
            edited_files(self.sweeps[1], sweep) if len(self.sweeps) > 1 and sweep.outcome == "fail" else []
        )
        for side in self.sweeps:
            keep_sources(side, also=[*sweep.sources, *edited])
        if old := self._earlier():
            explain_regressions(old, sweep, sweep.verdicts)

    def probe(self, cell: Cell, roles: tuple[Role, ...], times: int) -> None:
        with self._measuring():
            self._probe(cell, roles, times)

    def _probe(self, cell: Cell, roles: tuple[Role, ...], times: int) -> None:
        side = self._sides[0]
        if "structure" not in roles or side.sweep.instrument != "none":
            for _ in range(times - len(side.made[cell, roles[0]])):
                orders = [(side, Order(cell, role, self._next_probe_round())) for role in roles]
                self._carry_out([*orders, *self._baseline_replays(orders)])
