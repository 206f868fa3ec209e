"""Carries a job out on this machine: first the planned rounds, then whatever the checks still need."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.clock import now
from pytest_pascal.commits.lines import region_at
from pytest_pascal.commits.same_code import is_same_code
from pytest_pascal.diagnosis.keeping import with_sources
from pytest_pascal.engine import dry_run, fixed_time, judge, names, plan, schedule
from pytest_pascal.engine.budget import Budget, Clock
from pytest_pascal.engine.delivery import Delivery
from pytest_pascal.engine.job import Job, Journal, Progress, Wanted
from pytest_pascal.engine.real_runs import WorkAlreadyDone
from pytest_pascal.engine.rounds import Rounds
from pytest_pascal.engine.runner import Runner
from pytest_pascal.errors import AbsentKernelError, BuildError, OutOfTime, PascalError, RunError
from pytest_pascal.model import Cell, Commit, Need, Plan, RunKind, Sweep, Verdict, largest
from pytest_pascal.private.start import Start
from pytest_pascal.programs.program import Program
from pytest_pascal.run.executor import Executor
from pytest_pascal.run.local import LocalExecutor
from pytest_pascal.run.machine import Machine, detect
from pytest_pascal.settings.measuring import GOOGLE_BENCHMARK, Settings
from pytest_pascal.shorten.survey_cache import SurveyCache
from pytest_pascal.shorten.surveyor import Surveyor
from pytest_pascal.verdicts.advice import MoreTime
from pytest_pascal.verdicts.comparison import REGRESSION
from pytest_pascal.verdicts.decision import Check, Decision
from pytest_pascal.verdicts.plan_checks import plan_checks, required_runs, verified_cells

MOST_EXTRA_ROUNDS = 45  # They narrow an interval fivefold. Very short runs would never spend their budget.

ExecutorFactory = Callable[[Job, Program, Plan, Machine], Executor]


def local_executor(job: Job, program: Program, plan: Plan, machine: Machine) -> Executor:
    assert job.start
    program, inputs = program.under(job.settings), job.settings.inputs
    return LocalExecutor(program, plan, inputs, machine, job.cache, job.start, job.echo)


class LocalExperiment:
    def __init__(
        self,
        job: Job,
        progress: Progress,
        journal: Journal | None = None,
        resumed: Sequence[Sweep] = (),
        machine: Machine | None = None,
        executor: ExecutorFactory = local_executor,
        clock: Clock = now,
    ) -> None:
        self._start = job.start or Start()
        self.job, self.settings = dataclasses.replace(job, start=self._start), job.settings
        self._progress, self._journal, self._resumed = progress, journal, resumed
        self._machine = machine or detect(allowed=set(job.cpus))
        self._executor, self._clock = executor, clock
        self._runners: dict[Commit, Runner] = {}
        self._rounds = Rounds(self._runners, self._lose_reference)
        self._reference = job.reference
        self._programs: dict[Commit, Program] = {}
        self._unchanged: Runner | None = None  # the other commit's, set aside while its code seems the same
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
        whole = self._total_budget()
        if whole.left <= 0:
            raise OutOfTime
        self.prepare()
        if not self._tested.cells:
            return
        if self.settings.reported_time and not self.settings.region:
            self._find_names(whole)
            return
        with self._measuring():
            costs = dry_run.CostMeter(self.job, self._clock)
            self._make_required_runs(whole)
            costs.planned(self._tested, self._rounds.surveying)
            budget, own = self._own_budget(whole)
            self._rounds.without_hooks(budget.share(schedule.FOR_RECORDS))
            self._follow(schedule.before_the_verdict(self.job), budget)
            self._decide(budget.share(schedule.FOR_DECISIONS), whole, own)
            self._follow(schedule.after_the_verdict(self.job, self._tested), budget)
            costs.further()
            if self.job.delivers:
                self._rounds.deliver(whole)
            costs.remember()
        self._verdicts = list(judge.explained(self._tested, self.job.accepted_by).verdicts)

    def _find_names(self, budget: Budget) -> None:
        runner = self._runners[Commit.TESTED]
        with self._measuring():
            if self.settings.reported_time == GOOGLE_BENCHMARK:
                found = names.benchmarks_of(self._programs[Commit.TESTED], self.settings)
            else:
                self._rounds.one_run(budget)
                found = [region.file for region in runner.header.regions.values() if region.is_reported]
        self._verdicts = []
        runner.revise(replace(runner.header, names=found))

    def extend(self, wanted: Wanted) -> Sweep:
        with self._measuring():
            self._gather(wanted, self._total_budget(), late=True)
        return self._tested

    def prepare(self) -> None:
        job, reference = self.job, self._reference
        self._progress.update("building")
        self._add_runner(Commit.TESTED, job)
        if self.settings.reported_time and not self.settings.region:
            self._reference = None  # Each name is compared in its own sweep.
        elif reference and reference.absent:
            self._lose_reference(AbsentKernelError(reference.absent))
        elif reference and reference.kernel and reference.root:
            cache = reference.cache or job.cache
            try:
                other = dataclasses.replace(job, kernel=reference.kernel, root=reference.root, cache=cache)
                self._add_runner(Commit.REFERENCE, other)
            except BuildError as error:
                self._lose_reference(error)
                return
            if len(job.earlier) < len(Commit) and self._has_the_same_code(self._runners[Commit.REFERENCE]):
                self._unchanged = self._runners.pop(Commit.REFERENCE)

    def _has_the_same_code(self, other: Runner) -> bool:
        tested = self._runners[Commit.TESTED]
        if any(not run.threads_seen for run in tested.log.timings()):  # No hook has listed what it reads.
            return False
        now, then = ((runner.files.kernel, self._programs[runner.commit]) for runner in (tested, other))
        return is_same_code(now, then, tested.files.read)

    def _compare_code(self) -> None:
        """Has the other commit measured after all, once today's program has read something that differs."""
        if self._unchanged and not self._has_the_same_code(self._unchanged):
            self._runners[Commit.REFERENCE], self._unchanged = self._unchanged, None

    def _pass_as_unchanged(self) -> None:
        assert self._reference
        runner, name = self._runners[Commit.TESTED], self._reference.name
        runner.revise(replace(runner.header, reference_name=name, is_same_code=True))
        message = f"no regression: its machine code, modules and data are the same as at {name}"
        self._verdicts.append(Verdict(REGRESSION, "pass", message, largest(runner.header.cells)))

    def _total_budget(self) -> Budget:
        return Budget(self._clock, self._clock() + self.job.deadline - now())

    @property
    def _tested(self) -> Sweep:
        sweep = self.sweep
        assert sweep
        return sweep

    @property
    def _paired(self) -> bool:
        return Commit.REFERENCE in self._runners

    def _settings_at(self, commit: Commit, job: Job, program: Program) -> Settings:
        if commit is Commit.TESTED:
            self.settings = names.as_reported(self.settings, program)
            return self.settings
        folder = self._programs[Commit.TESTED].cwd
        return dataclasses.replace(
            self.settings, region=region_at(self.settings.region, folder, self.job.root, job.root)
        )

    def _add_runner(self, commit: Commit, job: Job) -> None:
        program = job.kernel.prepare(job.cache, self.settings.ranks is not None)
        self._programs[commit] = program
        settings = self._settings_at(commit, job, program)
        job = dataclasses.replace(job, settings=settings)
        sweep = plan.plan_sweep(job, program, self._machine)
        if commit is Commit.TESTED:
            self._checks, self._verdicts, limits = plan_checks(sweep, self.settings)
            sweep = replace(sweep, limits=limits)
        else:
            tested = self._runners[Commit.TESTED].header
            sweep = replace(sweep, seed=tested.seed, limits=tested.limits)
        if commit < len(job.earlier):
            sweep = names.with_earlier_runs(sweep, job.earlier[commit])
        if commit < len(self._resumed):
            sweep = plan.resumed(sweep, self._resumed[commit])
        surveyor = Surveyor(
            sweep, self.settings, SurveyCache(job.cache, program, sweep, self.settings.inputs)
        )
        executor = self._executor(job, program, sweep, self._machine)
        delivery = Delivery(sweep, self._start, job.cache)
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
        """Goes on without the other commit.

        A kernel that the other commit lacks is new. One that it cannot build or run fails the test."""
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

    def _make_required_runs(self, whole: Budget) -> None:
        self._planned_rounds(whole)
        self._gather(self._required_runs, whole)
        self._rounds.repeat_first_real_runs(whole)

    def _own_budget(self, whole: Budget) -> tuple[Budget, float | None]:
        """Gives what is left for further runs, and the test's budget in seconds unless the total is less."""
        own = self.settings.budget_for(self._rounds.cost_of_one())
        left, share = own - self._rounds.surveying, whole.left / self.job.tests_left
        return whole.at_most(min(left, share)), own if left <= share else None

    def _follow(self, stages: Iterable[schedule.Stage], budget: Budget) -> None:
        for stage in stages:
            self._gather(stage.wanted, stage.part_of(budget), stage.is_late)

    def _planned_rounds(self, budget: Budget) -> None:
        def verified() -> list[Cell]:
            return verified_cells(self._tested, self.settings)

        self._rounds.first_runs(budget)
        self._compare_code()
        self._rounds.planned(1, verified, budget)
        self._compare_code()
        if not self.job.earlier or self.job.earlier[0].names:  # Once is enough for all names.
            fixed_time.refuse(self._runners, budget)
        is_judged = bool(self._tested.limits or self._paired or self._unchanged)
        self._rounds.planned(
            plan.planned_rounds(self.settings, is_judged, self._tested.has_marked_cuts), verified, budget
        )
        if self.settings.repetitions == "auto" and self._wants_a_second_round():
            self._rounds.planned(stats.FEWEST_ROUNDS, verified, budget)
        if self._unchanged:
            self._pass_as_unchanged()
        evidence = Estimates(sweep := self._tested)
        self._checks, _, _ = plan_checks(sweep, self.settings)  # only now is it known which inputs are cut
        for check in self._checks:
            if check.cell in sweep.cells and not evidence.has_ratio(check.cell):
                raise RunError(sweep.no_such_region(sweep.judged_region, check.cell))

    def _wants_a_second_round(self) -> bool:
        """Says whether the first has left a doubt. Only two rounds can fail a test."""
        if not all(map(Estimates(self._tested).has_ratio, self._tested.cells)):
            return False
        return any(need.runs[0].kind is RunKind.TIMED for need in self._decisions().needs)

    def _decisions(self, last: bool = False) -> judge.Decisions:
        accepted = bool(self.job.accepted_by)
        return judge.decide(self._tested, self._checks, self.settings, self._paired, last, accepted)

    def _decide(self, budget: Budget, whole: Budget, own: float | None) -> None:
        """Makes rounds until the checks are decided. `own` is the test's budget, unless the total is less."""
        reported, is_spent = self.settings.repetitions == "auto", False
        for _ in range(MOST_EXTRA_ROUNDS):
            found = self._decisions()
            wanted = list(filter(self._rounds.is_unmet, found.needs))
            if found.failed or not wanted:
                break
            if self._rounds.extra(schedule.indispensable(wanted), whole, reported):
                continue
            if is_spent := not self._rounds.extra(wanted, budget, reported):
                break
        found = found if found.failed else self._decisions(last=True)
        self._verdicts += found.verdicts(self._more_time(is_spent, own))
        if is_spent and own is None and self._tested.outcome == "inconclusive":
            runner = self._runners[Commit.TESTED]
            runner.revise(replace(runner.header, out_of_time=True))

    def _more_time(self, is_spent: bool, own: float | None) -> MoreTime:
        def how(decision: Decision) -> str:
            if not (need := next(filter(self._rounds.is_unmet, decision.needs), None)):
                return ""
            seconds = decision.more_rounds * self._rounds.cost_of_one(need)
            if not is_spent and need.runs[0].kind is not RunKind.TIMED:
                return ""
            if not is_spent:  # A test makes only so many rounds unless it is told to.
                made = len(self._runners[Commit.TESTED].log.by_round(need.runs[0].cell))
                remedy = f"set repetitions={made + math.ceil(decision.more_rounds)}"
            elif own is None:
                remedy = "raise --pascal-total-budget"
            else:  # The next test meets other noise, so it gets twice the time.
                remedy = (
                    f"set budget={math.ceil(own + 2 * seconds)}" if seconds < math.inf else "raise budget"
                )
            about = f"About {math.ceil(seconds)} s more" if seconds < math.inf else "More time"
            return f"{about} should decide it: {remedy}"

        return how

    def _required_runs(self, sweep: Sweep) -> list[Need]:
        """Lists the runs that the verdict cannot do without. Like the planned rounds, they need no budget."""
        wanted = required_runs(sweep, self._checks, self.settings, self._paired, self.job.replay)
        wanted += schedule.first_stored_replays(sweep) if self.job.replay else []
        found = self._decisions()
        return wanted if found.failed else wanted + schedule.indispensable(found.needs)

    def _gather(self, wanted: Wanted, budget: Budget, late: bool = False) -> None:
        while self._rounds.extra(wanted(self._tested), budget, late=late):
            pass
