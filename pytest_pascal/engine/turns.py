"""Decides which runs of a batch take turns, and notices the programs that cannot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pytest_pascal.engine.runner import Runner
from pytest_pascal.model import PROGRAM, Commit, Run, RunKind, RunSpec

# A program that works for a fixed time gets half of it at most, where two runs or more take turns.
FOLLOWS_THE_CLOCK = 0.7
SOLO_RUNS = 2  # that must both show this, since a slow spell of the machine can stretch one as much


def _undisturbed_time(run: Run) -> float:
    return run.times[PROGRAM] * (1 - min(run.contended_share, 1))


class TurnTaking:
    def __init__(self, runners: Mapping[Commit, Runner]) -> None:
        self._runners = runners

    @property
    def is_possible(self) -> bool:
        return not any(runner.header.why_in_sequence or runner.real_runs for runner in self._runners.values())

    def rule_out(self, why: str) -> None:
        """Two commits are timed alike, so one's reason holds for both."""
        for runner in self._runners.values():
            if not runner.header.why_in_sequence:
                runner.revise(replace(runner.header, why_in_sequence=why))

    def partners(self, spec: RunSpec) -> list[RunSpec]:
        """Lists the timed runs that make one round with this one."""
        if not self.is_possible:
            return [spec]
        return [
            replace(spec, cell=cell, commit=commit)
            for commit, runner in self._runners.items()
            for cell in runner.header.cells
            if self._group_of(replace(spec, cell=cell)) == self._group_of(spec)
        ]

    def has_partners_among(self, spec: RunSpec, others: Sequence[RunSpec]) -> bool:
        return self.is_possible and self._group_of(spec) in map(self._group_of, others)

    def next_group(self, waiting: Sequence[RunSpec]) -> list[RunSpec]:
        """Gives the runs to make next: one alone, or several by turns."""
        group = [spec for spec in waiting if self._group_of(spec) == self._group_of(waiting[0])]
        if not self.is_possible:
            return group[:1]
        if surveys := [spec for spec in group if self._runners[spec.commit].surveyor.leads(spec)]:
            return surveys
        if len(group) > 1 and self._lacks_a_solo_run():
            return [max(group, key=lambda spec: (spec.commit is Commit.TESTED, spec.cell.workers))]
        return group

    def solo_run_wanted(self) -> RunSpec | None:
        """Holds runs by turns against one that was alone. Gives a run to make, if another is needed."""
        solo = self._solo_runs()
        if not solo or not self.is_possible:
            return None
        cell = solo[0].cell
        shared = self._runners[Commit.TESTED].log.latest(cell)
        alone = [_undisturbed_time(run) for run in solo if run.cell == cell]
        if not (shared and shared.by_turns) or shared.times[PROGRAM] > FOLLOWS_THE_CLOCK * min(alone):
            return None
        if len(alone) < SOLO_RUNS:
            return RunSpec(cell, RunKind.CALIBRATION, round=len(alone))
        self.rule_out("it follows the clock, and does less when it is paused")
        return None

    def _solo_runs(self) -> list[Run]:
        return [run for run in self._runners[Commit.TESTED].log.timings() if not run.by_turns]

    def _lacks_a_solo_run(self) -> bool:
        """It shows whether the program sleeps, how long it takes and how much memory it needs."""
        return not self._solo_runs()

    def _group_of(self, spec: RunSpec) -> object:
        """Runs take turns with those that they are compared with."""
        if spec.kind.traits.stack_samples or spec.real:
            return spec
        is_weak = self._runners[Commit.TESTED].header.scaling == "weak"
        return None if is_weak else spec.cell.input, spec.round, spec.kind.traits.one_cpu
