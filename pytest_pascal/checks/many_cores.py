"""The check of one commit against another at a count that is not measured, by their bounds."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.decision import Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import REPLAYED_TIME, TIME
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.checks.regression import Comparison
from pytest_pascal.checks.self_check import disagreement
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.stats import Answer, Estimate, Look
from pytest_pascal.stats.rule import is_below

SLOWER_CHANCE = 0.025  # that a commit which only made the parallel part faster is taken for a slower one


def crash(evidence: Estimates, cell: Cell) -> str:
    """How its replay run crashed, if it did."""
    return next((each.why for each in evidence.sweep.abandoned if each.crashed and each.cell == cell), "")


@dataclass(frozen=True)
class ManyCoresCheck(Comparison):
    """The time on p cores is the work over p times the bound. A commit fails if the bound fell, unless the
    work shrank enough to make up for it. The fall is taken as a ratio: from 0.10 to 0.08 costs a quarter."""

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        replays = self.replays()
        if crash(*self.new) and self.old.estimates.replays(self.old.cell):
            return Decision(Reason.CRASHED)
        if not (bound := self.bound_change()) or any(disagreement(*side) for side in (self.old, self.new)):
            return Decision(Reason.NOT_COMPARED, needs=() if bound else replays)
        # Work that grows with the threads lowers the bound too. The new commit gets the benefit of the doubt.
        bound = bound.scaled(work_growth(*self.old).likely / work_growth(*self.new).least)
        time = self._predicted_time(bound) if self.timeable else None
        figures = {"time": time.figure() if time else None, **self.bounds()}
        structure = self.holds(bound.inverse(), 1 + self.tolerances.predicted_bound, look)
        if structure is Answer.MEETS or (time and self.excuses(time, self.margin, look)):
            return Decision(Reason.MET, figures)
        slower = not time or (time.value > self.margin and is_below(time.inverse(), 1, SLOWER_CHANCE))
        if structure is Answer.MISSES and slower:
            return Decision(Reason.PREDICTED_SLOWER if time else Reason.STRUCTURE, figures)
        if structure is Answer.UNKNOWN and self.gave_up():
            return Decision(Reason.NOT_COMPARED)
        if not slower and bound.value * (1 + self.tolerances.predicted_bound) < 1:
            replays += needs.timed(self.at_fewest_workers().cell, commits=self.commits)
        return Decision(
            Reason.NOISE if structure is Answer.MISSES else Reason.NOISY_STRUCTURE, figures, replays
        )

    def _predicted_time(self, bound: Estimate) -> Estimate | None:
        """New over old. Every replay is a sample of it, and so is every measured time of the fewest
        workers, over the change in the bound."""
        samples = self.ratios(REPLAYED_TIME, RunKind.REPLAY)
        work = self.at_fewest_workers().ratios(TIME, RunKind.TIMED)
        samples += [ratio / bound.value for ratio in work]
        return stats.estimate(samples, TIME.assumed_spread) if samples else None
