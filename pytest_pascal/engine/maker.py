"""Makes one run alone, or several by turns, and hands each outcome to its commit's runner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from pytest_pascal.commits.kernels import relocation_of
from pytest_pascal.commits.same_data import SameData, check_own_tree
from pytest_pascal.engine.budget import Budget
from pytest_pascal.engine.runner import Runner
from pytest_pascal.engine.turns import TurnTaking
from pytest_pascal.errors import MakeAgain, PascalError, RunCrash, RunError, RunTimeout
from pytest_pascal.model import Commit, RunKind, RunSpec
from pytest_pascal.private.ways import NoPrivateRuns
from pytest_pascal.run.executor import Measurement, NoTurns

Outcome = Measurement | Exception
MOST_ATTEMPTS = 20  # at one group in a row. Learning how to run a program takes about ten at worst.


class Maker:
    def __init__(
        self,
        runners: Mapping[Commit, Runner],
        turns: TurnTaking,
        lose_reference: Callable[[PascalError], None],
    ) -> None:
        self._runners, self._turns = runners, turns
        self._lose_reference = lose_reference
        self._same_data = SameData()
        self._last_group: list[RunSpec] = []
        self._attempts, self._why_again = 0, ""

    def make(self, group: Sequence[RunSpec], budget: Budget) -> bool:
        """Gives False where the budget ended a run."""
        specs = [filled for spec in group if (filled := self._runners[spec.commit].prepare(spec, budget))]
        if not specs:
            return True
        self._runners[specs[0].commit].announce(specs[0], len(specs) - 1)
        begun = budget.clock()
        self._attempts = self._attempts + 1 if list(group) == self._last_group else 1
        self._last_group = list(group)
        outcomes = self._attempt(specs, budget)
        costs = _shared_out(budget.clock() - begun, outcomes)
        in_time = [self._take(*run, budget) for run in zip(specs, outcomes, costs, strict=True)]
        self._keep_commits_apart()
        return all(in_time)

    def _attempt(self, specs: Sequence[RunSpec], budget: Budget) -> list[Outcome]:
        if self._attempts > MOST_ATTEMPTS:
            return [self._never_counts(spec) for spec in specs]
        outcomes = self._by_turns(specs, budget) if len(specs) > 1 else [self._alone(specs[0])]
        reasons = (str(outcome) for outcome in outcomes if isinstance(outcome, Exception))
        self._why_again = next(filter(None, reasons), "the plan changed while it ran")
        return outcomes

    def _never_counts(self, spec: RunSpec) -> RunError:
        header = self._runners[spec.commit].header
        return RunError(
            f"a {spec.kind} run of {header.program} at {header.describe(spec.cell)} was made {MOST_ATTEMPTS} "
            f"times in a row and never counted, the last time because {self._why_again}"
        )

    def _keep_commits_apart(self, other_has_failed: bool = False) -> bool:
        """Gives True where the other commit lacked data, and starts over with it."""
        if Commit.REFERENCE not in self._runners:
            return False
        tested, other = self._runners[Commit.TESTED], self._runners[Commit.REFERENCE]
        try:
            if tested.real_runs and not tested.real_runs.is_known_to_write:
                check_own_tree(tested.files, tested.header.root)
            if not self._same_data.align(tested.files, other.files, other_has_failed):
                return False
        except PascalError as error:
            self._lose_reference(error)
            return False
        for runner in (other, tested) if relocation_of(tested.files.kernel) else (other,):
            runner.start_over()
        return True

    def _alone(self, spec: RunSpec) -> Outcome:
        try:
            return self._runners[spec.commit].executor.run(spec)
        except (PascalError, MakeAgain, NoPrivateRuns) as error:
            return error

    def _by_turns(self, specs: Sequence[RunSpec], budget: Budget) -> list[Outcome]:
        runs = [(self._runners[spec.commit].executor, spec) for spec in specs]
        try:
            outcomes = self._runners[Commit.TESTED].executor.run_by_turns(
                runs, self._is_for_efficiency(specs), budget.timeout
            )
        except NoTurns as why:
            self._turns.rule_out(str(why), specs)
            return [MakeAgain(why)] * len(specs)
        for spec, outcome in zip(specs, outcomes, strict=True):
            if self._may_mind_pauses(spec, outcome):
                self._give_up_turns(spec, str(outcome).splitlines()[0])
                return [MakeAgain(outcome)] * len(specs)
            if isinstance(outcome, Measurement) and outcome.why_no_turns:
                self._turns.rule_out(outcome.why_no_turns, [spec])
                return [MakeAgain(outcome.why_no_turns)] * len(specs)
        # Only a whole round is of use.
        if all(isinstance(outcome, Measurement) for outcome in outcomes):
            return outcomes
        return [MakeAgain() if isinstance(outcome, Measurement) else outcome for outcome in outcomes]

    def _is_for_efficiency(self, specs: Sequence[RunSpec]) -> bool:
        """Says whether the round compares counts.

        Two commits suffer alike from uneven CPUs, but two counts do not."""
        header = self._runners[Commit.TESTED].header
        is_judged = bool(header.limits) or Commit.REFERENCE not in self._runners
        counts = {(spec.cell, spec.kind) for spec in specs if spec.kind in (RunKind.TIMED, RunKind.CONTROL)}
        return is_judged and len(counts) > 1

    def _may_mind_pauses(self, spec: RunSpec, outcome: Outcome) -> bool:
        """Says whether a pause may have made the run fail.

        It may clash with its partner over a port, or have a watchdog. A fault is always its own."""
        is_own_fault = isinstance(outcome, (RunCrash, RunTimeout)) or spec.is_thinned
        return spec.kind.traits.essential and isinstance(outcome, RunError) and not is_own_fault

    def _give_up_turns(self, spec: RunSpec, failure: str) -> None:
        self._turns.rule_out("it failed when runs took turns")
        if spec.commit is Commit.TESTED:
            runner = self._runners[spec.commit]
            warning = f"{failure}, while its runs took turns. If nothing clashes between them, it is flaky."
            runner.revise(runner.header.with_warnings(warning))

    def _take(self, spec: RunSpec, outcome: Outcome, seconds: float, budget: Budget) -> bool:
        if not (runner := self._runners.get(spec.commit)):
            return True
        try:
            in_time = runner.take(spec, outcome, seconds, budget)
        except PascalError as error:
            if spec.commit is Commit.TESTED:
                raise
            if not self._keep_commits_apart(other_has_failed=True) and spec.commit in self._runners:
                self._lose_reference(error)
            return True
        if isinstance(outcome, Measurement) and outcome.why_no_turns:
            self._turns.rule_out(outcome.why_no_turns, [spec])
        return in_time


def _shared_out(seconds: float, outcomes: Sequence[Outcome]) -> list[float]:
    """Shares out a round's time.

    Each run bears its share of the waiting, and of the reading of the traces."""
    walls = [outcome.run.wall if isinstance(outcome, Measurement) else 0.0 for outcome in outcomes]
    return [seconds * wall / sum(walls) if all(walls) else seconds for wall in walls]
