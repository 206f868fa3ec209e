"""Carries a job out on this machine: first the planned rounds, then whatever the checks still need."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.comparison import REGRESSION
from pytest_pascal.checks.decision import Check
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.matching import predicted_cells
from pytest_pascal.checks.thresholds import StructureCheck
from pytest_pascal.diagnosis import curve, extra_runs
from pytest_pascal.diagnosis.keeping import with_sources
from pytest_pascal.engine import dry_run, judge, plan
from pytest_pascal.engine.budget import Budget, Clock
from pytest_pascal.engine.delivery import Delivery
from pytest_pascal.engine.job import Job, Journal, Progress, Wanted
from pytest_pascal.engine.plan_checks import plan_checks, required_runs, verified_cells
from pytest_pascal.engine.real_runs import WorkAlreadyDone
from pytest_pascal.engine.rounds import USUAL_ROUNDS, Rounds
from pytest_pascal.engine.runner import Runner
from pytest_pascal.engine.survey_cache import SurveyCache
from pytest_pascal.engine.surveyor import Surveyor
from pytest_pascal.errors import AbsentKernelError, BuildError, OutOfTime, PascalError, RunError
from pytest_pascal.kernels.program import Program
from pytest_pascal.measure.executor import Executor
from pytest_pascal.measure.local import LocalExecutor
from pytest_pascal.measure.machine import Machine, detect
from pytest_pascal.model import Cell, Commit, Need, Plan, RunKind, Sweep, Verdict
from pytest_pascal.private.start import Start
from pytest_pascal.stats import Look
from pytest_pascal.stats.rule import MOST_EXTRA_ROUNDS

STORED_REPLAYS = 5  # enough for a later commit to be told from this one
FOR_RECORDS, FOR_DECISIONS = 0.5, 0.85  # of what is left of the budget; a diagnosis gets the rest
FIRST_REPLAYS = 1.0  # seconds that a bound which a test names gets, whatever its budget

ExecutorFactory = Callable[[Job, Program, Plan, Machine], Executor]


def local_executor(job: Job, program: Program, plan: Plan, machine: Machine) -> Executor:
    assert job.start
    program, inputs = program.under(job.settings), job.settings.inputs
    return LocalExecutor(program, plan, inputs, machine, job.cache, job.start, job.echo)


def _stored_replays(sweep: Sweep) -> list[Need]:
    evidence = Estimates(sweep)
    cells = [cell for cell in sweep.cells if not evidence.is_baseline(cell)] + predicted_cells(sweep)
    return [need for cell in cells for need in needs.replays(evidence, cell, STORED_REPLAYS)]


class LocalExperiment:
    def __init__(
        self,
        job: Job,
        progress: Progress,
        journal: Journal | None = None,
        resumed: Sequence[Sweep] = (),
        machine: Machine | None = None,
        executor: ExecutorFactory = local_executor,
        clock: Clock = time.monotonic,
    ) -> None:
        self._start = job.start or Start()
        self.job, self.settings = dataclasses.replace(job, start=self._start), job.settings
        self._progress, self._journal, self._resumed = progress, journal, resumed
        self._machine = machine or detect(allowed=set(job.cpus))
        self._executor, self._clock = executor, clock
        self._runners: dict[Commit, Runner] = {}
        self._rounds = Rounds(self._runners, self._lose_reference)
        self._reference = job.reference
        self._checks: Sequence[Check] = ()
        self._verdicts: list[Verdict] = []

    @property
    def sweep(self) -> Sweep | None:
        if not self._runners:
            return None
        sweep = replace(self._runners[Commit.TESTED].log.sweep(), verdicts=list(self._verdicts))
        other = self._runners.get(Commit.REFERENCE)
        old = other.log.sweep() if other else self._reference and self._reference.sweep
        return (
            replace(sweep, reference=old, reference_name=self._reference.name)
            if old and self._reference
            else sweep
        )

    def run(self) -> None:
        whole = Budget(self._clock, self._clock() + self.job.deadline - time.time())
        if whole.left <= 0:
            raise OutOfTime
        self.prepare()
        if not self._tested.cells:
            return
        with self._measuring():
            begun = self._clock()
            self._planned_rounds(whole)
            self._gather(self._required_runs, whole)
            self._rounds.repeat_first_real_runs(whole)
            planned, seconds = self._tested, self._clock() - begun - self._rounds.surveying
            calibrating = sum(run.wall for run in self._tested.runs if run.kind is RunKind.CALIBRATION)
            calibrating += self._rounds.surveying
            share = whole.left / self.job.tests_left
            budget = whole.at_most(min(self.settings.budget - calibrating, share))
            self._rounds.without_hooks(budget.share(FOR_RECORDS))
            self._gather(needs.for_own_checks, budget.share(FOR_RECORDS))
            if self.job.replay:
                self._gather(_stored_replays, budget.share(FOR_RECORDS))
            if budget.left < FIRST_REPLAYS:
                self._gather(self._first_replays, whole.at_most(FIRST_REPLAYS))
            undisturbed = functools.partial(needs.in_place_of_disturbed, paired=self._paired)
            self._gather(undisturbed, budget.share(FOR_RECORDS))
            self._decide(budget.share(FOR_DECISIONS), share < self.settings.budget - calibrating)
            self._gather(needs.for_own_checks, budget)
            if self.job.explain or (self.job.explain is None and extra_runs.is_in_question(self._tested)):
                self._gather(extra_runs.needed, budget)
            self._gather(curve.needed, budget.at_most(curve.CURVE_SECONDS))
            further = self._clock() - begun - seconds
            self._rounds.deliver(whole)
            dry_run.remember_costs(self.job, planned, self._clock() - begun - further, further)
        self._verdicts = list(judge.explained(self._tested, self.job.accepted_by).verdicts)

    def extend(self, wanted: Wanted) -> Sweep:
        with self._measuring():
            self._gather(wanted, Budget(self._clock, self._clock() + self.job.deadline - time.time()))
        return self._tested

    def prepare(self) -> None:
        job, reference = self.job, self._reference
        self._progress.update("building")
        self._add_runner(Commit.TESTED, job)
        if reference and reference.absent:
            self._lose_reference(AbsentKernelError(reference.absent))
        elif reference and reference.kernel and reference.root:
            cache = reference.cache or job.cache
            try:
                other = dataclasses.replace(job, kernel=reference.kernel, root=reference.root, cache=cache)
                self._add_runner(Commit.REFERENCE, other)
            except BuildError as error:
                self._lose_reference(error)

    @property
    def _tested(self) -> Sweep:
        sweep = self.sweep
        assert sweep
        return sweep

    @property
    def _paired(self) -> bool:
        return Commit.REFERENCE in self._runners

    def _add_runner(self, commit: Commit, job: Job) -> None:
        program = job.kernel.prepare(job.cache, self.settings.ranks is not None)
        sweep = plan.plan_sweep(job, program, self._machine)
        if commit is Commit.TESTED:
            self._checks, self._verdicts, limits = plan_checks(sweep, self.settings)
            sweep = replace(sweep, limits=limits)
        else:
            tested = self._runners[Commit.TESTED].header
            sweep = replace(sweep, seed=tested.seed, limits=tested.limits)
        if commit < len(self._resumed):
            sweep = plan.resumed(sweep, self._resumed[commit])
        surveyor = Surveyor(
            sweep, self.settings, SurveyCache(job.cache, program, sweep, self.settings.inputs)
        )
        executor = self._executor(job, program, sweep, self._machine)
        delivery = Delivery(sweep.cells, self._start, job.cache)
        self._runners[commit] = Runner(
            sweep,
            commit,
            self.settings,
            executor,
            self._progress,
            self._journal,
            surveyor,
            delivery,
            job.kernel,
        )

    def _lose_reference(self, error: PascalError) -> None:
        """A kernel that the other commit lacks is new. One that it cannot build or run fails the test."""
        had_test = bool(self._reference and self._reference.had_test)
        name, self._reference = self._reference.name if self._reference else "", None
        headline, *details = str(error).splitlines()
        if other := self._runners.pop(Commit.REFERENCE, None):
            other.close()
        runner = self._runners[Commit.TESTED]
        if isinstance(error, AbsentKernelError) and not had_test:
            note = f"Nothing was compared, since this kernel is not at {name}: {headline}"
            runner.revise(runner.header.with_notes(note))
        else:
            details.append("To let the test pass without a comparison, name it with --pascal-accept.")
            message = f"not compared: at {name}, {headline}"
            self._verdicts.append(Verdict(REGRESSION, "fail", message, None, details))

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        try:
            yield
        except WorkAlreadyDone as sign:
            message = (
                f"later runs may find their work done: {sign}. Runs cannot be private here, so have each "
                "write to a relative path or remove what it left, or allow user namespaces"
            )
            self._verdicts = [Verdict("run", "inconclusive", message)]
            runner = self._runners[Commit.TESTED]
            runner.revise(runner.header.with_warnings(f"the times cannot be trusted: {sign}"))
        finally:
            for runner in self._runners.values():
                runner.close()
            sweep = with_sources(self._tested, both=self._paired)
            for runner, side in zip(self._runners.values(), (sweep, sweep.reference or sweep), strict=False):
                runner.revise(replace(runner.header, sources=side.sources))

    def _planned_rounds(self, budget: Budget) -> None:
        def verified() -> list[Cell]:
            return verified_cells(self._tested, self.settings)

        if self.settings.repetitions != "auto":
            self._rounds.planned(int(self.settings.repetitions), verified, budget)
        else:
            first = stats.FEWEST - 1
            self._rounds.planned(first, verified, budget, more_follow=True)
            affordable = min(self.settings.budget, budget.left / self.job.tests_left) / 2
            cheap = self._rounds.cost_of_one() * USUAL_ROUNDS < affordable and len(self._runners) == 1
            self._rounds.planned(USUAL_ROUNDS if cheap else stats.FEWEST, verified, budget)
        evidence = Estimates(sweep := self._tested)
        self._checks, _, _ = plan_checks(sweep, self.settings)  # only now is it known which inputs are cut
        for check in self._checks:
            if check.cell in sweep.cells and not evidence.has_ratio(check.cell):
                raise RunError(sweep.no_such_region(sweep.judged_region, check.cell))

    def _decide(self, budget: Budget, shortened: bool) -> None:
        """Decides and makes the runs that are needed, in turns. `shortened`: by the total budget."""

        def decisions(look: Callable[[int], Look]) -> judge.Decisions:
            return judge.decide(
                self._tested, self._checks, self.settings, self._paired, look, bool(self.job.accepted_by)
            )

        unfinished = ""
        for extra in itertools.count():
            found = decisions(functools.partial(Look.after, extra))
            wanted = list(filter(self._rounds.is_unmet, found.needs))
            if found.failed or not wanted or extra == MOST_EXTRA_ROUNDS:
                break
            if not self._rounds.extra(wanted, budget, reported=self.settings.repetitions == "auto"):
                spent = f"budget={self.settings.budget:g} leaves no time for more runs"
                unfinished = "the total budget leaves no time for more runs" if shortened else spent
                break
        found = found if found.failed else decisions(Look.final)
        self._verdicts += found.verdicts("" if found.failed else unfinished)
        if shortened and unfinished and self._tested.outcome == "inconclusive":
            runner = self._runners[Commit.TESTED]
            runner.revise(replace(runner.header, out_of_time=True))

    def _required_runs(self, sweep: Sweep) -> list[Need]:
        return required_runs(sweep, self._checks, self.settings, self._paired, self.job.replay)

    def _first_replays(self, sweep: Sweep) -> list[Need]:
        evidence = Estimates(sweep)
        cells = [check.cell for check in self._checks if isinstance(check, StructureCheck)]
        return [
            need
            for cell in cells
            if not evidence.is_baseline(cell)
            for need in needs.replays(evidence, cell, 1)
        ]

    def _gather(self, wanted: Wanted, budget: Budget) -> None:
        while self._rounds.extra(wanted(self._tested), budget):
            pass
