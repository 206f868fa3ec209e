"""Decides which runs of a batch take turns, and notices the programs that cannot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from pytest_pascal.engine.runner import Runner
from pytest_pascal.model import PROGRAM, Commit, Run, RunKind, RunSpec

# A program that works for a fixed time gets half of it at most, where two runs or more take turns.
FOLLOWS_THE_CLOCK = 0.7
SUSPICIONS = 2  # rounds that must show this against two runs alone, since a CPU can change its speed as much


def _undisturbed_time(run: Run) -> float:
    return run.times[PROGRAM] * (1 - min(run.contended_share, 1))


class TurnTaking:
    def __init__(self, runners: Mapping[Commit, Runner]) -> None:
        self._runners = runners
        self._kinds_alone: set[RunKind] = set()
        self._is_settled, self._suspicions = False, 0

    @property
    def is_possible(self) -> bool:
        return not any(runner.header.why_in_sequence or runner.real_runs for runner in self._runners.values())

    def rule_out(self, why: str, group: Sequence[RunSpec] = ()) -> None:
        """Has runs made in sequence.

        Two commits are timed alike, so one's reason holds for both.

        A reason that holds only for a `group` with replays, copies or full runs leaves the timed runs
        alone."""
        if others := {spec.kind for spec in group} - {RunKind.TIMED}:
            self._kinds_alone |= others
            return
        for runner in self._runners.values():
            if not runner.header.why_in_sequence:
                runner.revise(replace(runner.header, why_in_sequence=why))

    def partners(self, spec: RunSpec) -> list[RunSpec]:
        """Lists the timed runs that make one round with this one."""
        return [
            replace(spec, cell=cell, commit=commit)
            for commit, runner in self._runners.items()
            for cell in runner.header.cells
            if self._group_of(replace(spec, cell=cell)) == self._group_of(spec)
        ]

    def has_partners_among(self, spec: RunSpec, others: Sequence[RunSpec]) -> bool:
        return self.is_possible and self._group_of(spec) in map(self._group_of, others)

    def first_group(self, waiting: Sequence[RunSpec]) -> list[RunSpec]:
        """Gives the runs that others must wait for, if there are any."""
        if surveys := [spec for spec in waiting if self._runners[spec.commit].surveyor.leads(spec)]:
            together = [spec for spec in surveys if self._group_of(spec) == self._group_of(surveys[0])]
            return together if self.is_possible else together[:1]
        # A run alone shows whether the program sleeps, how long it takes and how much memory it needs.
        if waiting and self.is_possible and not self._solo_runs():
            group = [spec for spec in waiting if self._group_of(spec) == self._group_of(waiting[0])]
            return [max(group, key=lambda spec: (spec.commit is Commit.TESTED, spec.cell.workers))]
        return []

    def next_group(self, waiting: Sequence[RunSpec]) -> list[RunSpec]:
        """Gives the runs to make next: one alone, or several by turns."""
        group = [spec for spec in waiting if self._group_of(spec) == self._group_of(waiting[0])]
        if not self.is_possible:
            return group[:1]
        if all(spec.kind is RunKind.TIMED for spec in group):
            return self.first_group(group) or group
        return group

    def may_follow_the_clock(self, make: Callable[[RunSpec], object]) -> bool:
        """Holds the first round by turns against a run alone. Gives True where that round must be made again:
        by turns to be sure, and then in sequence. `make` makes a further run alone."""
        solo = self._solo_runs()
        shared = self._runners[Commit.TESTED].log.latest(solo[0].cell) if solo else None
        is_reported = self._runners[Commit.TESTED].header.reported_time  # Its process may take any time.
        if self._is_settled or is_reported or not self.is_possible or not (shared and shared.by_turns):
            return False
        if not self._suspicions and self._did_less(shared):
            self._is_settled = True  # The run alone must not start this anew.
            make(RunSpec(shared.cell, RunKind.CALIBRATION))
        self._is_settled = not self._did_less(shared)
        self._suspicions += not self._is_settled
        if self._suspicions == SUSPICIONS:
            self.rule_out("it follows the clock, and does less when it is paused")
        return not self._is_settled

    def _did_less(self, shared: Run) -> bool:
        alone = (_undisturbed_time(run) for run in self._solo_runs() if run.cell == shared.cell)
        return shared.times[PROGRAM] < FOLLOWS_THE_CLOCK * min(alone)

    def _solo_runs(self) -> list[Run]:
        return [run for run in self._runners[Commit.TESTED].log.timings() if not run.by_turns]

    def _group_of(self, spec: RunSpec) -> object:
        """Gives a key for the runs that go together.

        Runs take turns with those that they are compared with."""
        if spec.kind.traits.stack_samples or spec.real or spec.kind in self._kinds_alone:
            return spec
        is_weak = self._runners[Commit.TESTED].header.scaling == "weak"
        return None if is_weak else spec.cell.input, spec.round, spec.kind.traits.one_cpu
