"""Makes runs in shuffled rounds, for one commit or two: the planned ones, and those that are needed after."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.engine import calibration
from pytest_pascal.engine.budget import Budget
from pytest_pascal.engine.maker import Maker
from pytest_pascal.engine.runner import Runner
from pytest_pascal.engine.turns import TurnTaking
from pytest_pascal.errors import OutOfTime, PascalError
from pytest_pascal.model import FIRST_EXTRA_ROUND, FIRST_LATE_ROUND, Cell, Commit, Need, Run, RunKind, RunSpec

UNCHANGED_FILES = "No whole run was made on the real files, so those that the program writes are unchanged."
USUAL_ROUNDS = 5  # At a rate of 0.2 these sample every iteration once, so calibration ends with them.


class Rounds:
    def __init__(
        self,
        runners: dict[Commit, Runner],
        lose_reference: Callable[[PascalError], None],
    ) -> None:
        """`lose_reference` is told why the other commit cannot be run, and takes it out of `runners`."""
        self._runners, self._turns = runners, TurnTaking(runners)
        self._maker = Maker(runners, self._turns, lose_reference)
        self.surveying = 0.0  # seconds of the surveys that count against the budget

    def first_runs(self, budget: Budget) -> None:
        """Makes the runs that show how to make the others: the surveys, or else one run alone."""
        while group := self._turns.first_group(
            [spec for each in self._runners.values() for spec in each.missing(1)]
        ):
            if not self._maker.make(group, budget):
                raise OutOfTime
        for runner in list(self._runners.values()):
            self._survey(runner, budget)

    def one_run(self, budget: Budget) -> None:
        """Makes the quickest run of the last input, alone."""
        if not self._maker.make(
            [RunSpec(self._runners[Commit.TESTED].header.cells[-1], RunKind.TIMED)], budget
        ):
            raise OutOfTime
        if not self._runners[Commit.TESTED].log.timings():  # It has shown how to make it.
            self.one_run(budget)

    def planned(self, count: int, verified: Callable[[], Sequence[Cell]], budget: Budget) -> None:
        """Brings every cell to `count` timed runs. Full runs of the `verified` cells go between them."""
        while missing := self._missing(count):
            number = min(missing)
            batches = [missing[number]] + [missing[later] for later in sorted(missing) if later > number]
            for batch in batches if number >= USUAL_ROUNDS else batches[:1]:
                if not self._make(batch, budget, shuffled=number > 0):
                    raise OutOfTime
            for runner in self._runners.values() if number == 0 else ():
                runner.surveyor.allow_for(self.cost_of_one(), self.surveying)
            if self._calibrate(number, budget):
                continue
            if number < stats.FEWEST and not self._make(self._full_runs(verified(), number), budget):
                raise OutOfTime
        for number in range(min(count, stats.FEWEST)):
            if not self._make(self._full_runs(verified(), number), budget):
                raise OutOfTime

    def without_hooks(self, budget: Budget) -> None:
        """Repeats the runs that showed the hooks to cost too much, if the budget allows."""
        specs = [
            RunSpec(cell, RunKind.TIMED, commit, run.round)
            for commit, runner in self._runners.items()
            for cell in runner.header.cells
            for run in runner.log.by_round(cell).values()
            if run.hooks and runner.header.timed_without_hooks
        ]
        if self._cost(specs) <= budget.left:
            self._make(specs, budget)

    def extra(
        self, needs: Sequence[Need], budget: Budget, reported: bool = False, late: bool = False
    ) -> bool:
        """Makes one round of as many needs as fit, in their order.

        False if none does.

        Its timed runs count among the repetitions if `reported`, and each has its baseline beside it. A
        `late` round comes after the verdict."""
        chosen: dict[RunSpec, None] = {}
        left = budget.left
        for need in filter(self.is_unmet, needs):
            new = [spec for spec in need.runs if spec not in chosen and spec.commit in self._runners]
            if (cost := self._cost(new)) < left:
                chosen, left = chosen | dict.fromkeys(new), left - cost
        baseline = self._runners[Commit.TESTED].header.baseline
        timed = [spec for spec in chosen if spec.kind is RunKind.TIMED]
        reported &= bool(timed) and all(replace(spec, cell=baseline(spec.cell)) in chosen for spec in timed)
        further = (FIRST_LATE_ROUND if late else FIRST_EXTRA_ROUND, math.inf)
        span = (0, FIRST_EXTRA_ROUND) if reported else further
        number = max(runner.log.next_round(*span) for runner in self._runners.values())
        self._make([replace(spec, round=number) for spec in chosen], budget)
        return bool(chosen)

    def cost_of_one(self, need: Need | None = None) -> float:
        """Gives the seconds for one round of a need, or else of every cell at every commit."""
        if need:
            return self._cost([spec for spec in need.runs if spec.commit in self._runners])
        runners = self._runners.items()
        return self._cost(
            [RunSpec(cell, RunKind.TIMED, commit) for commit, each in runners for cell in each.header.cells]
        )

    def is_unmet(self, need: Need) -> bool:
        specs = [spec for spec in need.runs if spec.commit in self._runners]
        if not specs or not all(self._runners[spec.commit].can_make(spec) for spec in specs):
            return False
        return len(self._runners[specs[0].commit].log.by_round(specs[0].cell, specs[0].kind)) < need.most

    def _cost(self, specs: Sequence[RunSpec]) -> float:
        return sum(self._runners[spec.commit].cost(spec) for spec in specs)

    def _missing(self, count: int) -> dict[int, list[RunSpec]]:
        by_round: dict[int, dict[RunSpec, None]] = {}
        for spec in (spec for runner in self._runners.values() for spec in runner.missing(count)):
            partners = self._turns.partners(spec) if self._turns.is_possible else []
            by_round.setdefault(spec.round, {}).update(dict.fromkeys([spec, *partners]))
        return {number: list(specs) for number, specs in by_round.items()}

    def _full_runs(self, cells: Sequence[Cell], number: int) -> list[RunSpec]:
        log = self._runners[Commit.TESTED].log
        cut = [cell for cell in cells if any(run.truncated for run in log.by_round(cell).values())]
        return [
            RunSpec(cell, RunKind.FULL, round=number)
            for cell in cut
            if not log.at(cell, RunKind.FULL, number)
        ]

    def _calibrate(self, number: int, budget: Budget) -> bool:
        """Gives True where a loop is to be cut in another way."""
        further = False
        for runner in list(self._runners.values()):
            before = runner.header
            self._survey(runner, budget)
            if number == 0:
                firsts = [run for cell in before.cells if (run := runner.log.at(cell, RunKind.TIMED, 0))]
                runner.revise(calibration.after_first_round(runner.header, firsts))
                runner.revise(calibration.where_the_work_is(Estimates(runner.log.sweep()), runner.header))
            further |= runner.header.truncations != before.truncations
        if any(runner.header.timed_without_hooks for runner in self._runners.values()):
            for runner in self._runners.values():  # two commits are timed alike
                runner.revise(replace(runner.header, timed_without_hooks=True))
        return further

    def _survey(self, runner: Runner, budget: Budget) -> None:
        while runner.commit in self._runners:
            sweep, made, header = runner.log.sweep(), len(runner.log), runner.header
            for choices in list(runner.surveyor.further_runs(sweep)):
                self._make_the_first_that_fits(runner, choices, budget)
            if len(runner.log) == made and runner.header.truncations == header.truncations:
                header = replace(runner.header, unchecked_steps=runner.surveyor.unchecked_steps(sweep))
                runner.revise(calibration.after_surveys(Estimates(sweep), header))
                return

    def _make_the_first_that_fits(
        self, runner: Runner, choices: Sequence[tuple[list[RunSpec], bool]], budget: Budget
    ) -> None:
        surveyor, begun = runner.surveyor, budget.clock()
        for group, is_optional in choices:
            specs = [replace(spec, commit=runner.commit) for spec in group]
            if not is_optional:
                if not self._make(specs, budget):
                    raise OutOfTime
                return
            if self._cost(specs) < surveyor.allowance:
                self._make(specs, budget.at_most(surveyor.allowance))
                surveyor.allowance -= budget.clock() - begun
                self.surveying += budget.clock() - begun
                return

    def repeat_first_real_runs(self, budget: Budget) -> None:
        for commit, runner in list(self._runners.items()):
            if runner.real_runs and (cell := runner.real_runs.cell_to_repeat):
                self._make([self._further_full_run(cell, commit)], budget)

    def deliver(self, budget: Budget) -> None:
        """Leaves the real files as a plain run would, and keeps the surveys that hold while they stay so."""
        runner = self._runners[Commit.TESTED]
        delivery = runner.delivery

        def run_on_real_files(cell: Cell) -> bool:
            return self._make([replace(self._further_full_run(cell), real=True)], budget)

        if not runner.real_runs:
            self._make([self._further_full_run(cell) for cell in delivery.cells_to_run_whole()], budget)
        if runner.real_runs:
            return
        surveys = runner.surveyor.entries_to_cache(runner.header)
        if is_delivered := delivery.deliver(run_on_real_files):
            runner.surveyor.cache(surveys, delivery.delivered)
        if delivery.lacks_a_whole_run or not is_delivered:
            runner.revise(runner.header.with_notes(UNCHANGED_FILES))

    def _further_full_run(self, cell: Cell, commit: Commit = Commit.TESTED) -> RunSpec:
        number = self._runners[commit].log.next_round(FIRST_EXTRA_ROUND, math.inf)
        return RunSpec(cell, RunKind.FULL, commit, number)

    def _make(self, specs: list[RunSpec], budget: Budget, shuffled: bool = True) -> bool:
        """Gives False where the budget ended first. Runs that are compared stay together in time."""
        if shuffled:
            position = {index: random.random() for index in sorted({spec.cell.input for spec in specs})}
            specs = sorted(specs, key=lambda spec: (position[spec.cell.input], random.random()))
        while specs := [spec for spec in specs if self._can_make(spec)]:
            group = self._turns.next_group(specs)
            before = self._latest(group)
            if self._cost(group) >= budget.timeout or not self._maker.make(group, budget):
                return False
            if self._turns.may_follow_the_clock(lambda solo: self._make([solo], budget)):
                continue
            # A run that counts is made again with its partners, if it has gone ahead of them.
            is_made = all(
                new and new is not old for new, old in zip(self._latest(group), before, strict=True)
            )
            is_made |= group[0].is_thinned  # It only counted iterations, and is asked for again if need be.
            rest = [spec for spec in specs if spec not in group]
            if is_made and not self._turns.has_partners_among(group[0], rest):
                specs = rest
        return True

    def _can_make(self, spec: RunSpec) -> bool:
        return spec.commit in self._runners and self._runners[spec.commit].can_make(spec)

    def _latest(self, specs: Sequence[RunSpec]) -> list[Run | None]:
        """Gives for each the run that counts."""
        runners = (self._runners.get(spec.commit) for spec in specs)
        return [
            runner.log.at(spec.cell, spec.kind, spec.round) if runner else None
            for runner, spec in zip(runners, specs, strict=True)
        ]
