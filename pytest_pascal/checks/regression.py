"""The checks of one commit against another: at a count that is measured, and at one that is predicted."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pytest_pascal.checks import needs
from pytest_pascal.checks.blame import blame
from pytest_pascal.checks.comparison import Comparison
from pytest_pascal.checks.decision import Decision, Reason, decided
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.checks.self_check import disagreement
from pytest_pascal.model import Need
from pytest_pascal.stats import SHORTEST, Estimate, Look
from pytest_pascal.stats.rule import is_below

BEYOND_DRIFT = 2.3  # from one day to another, a shared core can fall to half its speed
FEWEST_TO_EXCUSE = 6  # one burst of a neighbour can slow all of the reference's first three runs
# An excuse is looked for in every round, and overrules other evidence. So it clears its limit by this many
# standard errors more than a pass does.
EXCUSE_ERRORS = 2


def _bound_holds(check: Comparison, change: Estimate | None, limit: float, look: Look) -> Decision:
    if change:
        holds = look.stays_under(change.inverse(), limit)
        fell = look.regressed(change.inverse().with_systematic(check.surveyed_error()), limit)
        if holds or fell or not check.gave_up():
            return decided(holds, fell, check.replays(), Reason.STRUCTURE, Reason.NOISY_STRUCTURE)
    return Decision(Reason.NOT_COMPARED, needs=check.replays())


def _excuse(check: Comparison, time: Estimate | None, limit: float, look: Look) -> Decision:
    """A bound also falls when the parallel part gets faster, so it does not count if the time is within
    `limit`. Replayed times, which no busy neighbour blurs, can show that it is not."""
    if not time:
        return Decision(Reason.MISSED)
    surely = limit if look.last else limit / math.exp(EXCUSE_ERRORS * time.least_error)
    within = (look.last or time.count >= FEWEST_TO_EXCUSE) and look.stays_under(time, surely)
    beyond = any(is_below(sign.inverse(), 1 / limit) for sign in (time, check.replayed_change() or time))
    return decided(within, beyond and not is_below(time, limit), check.timed(), doubt=Reason.UNEXCUSED)


@dataclass(frozen=True)
class RegressionCheck(Comparison):
    """The time must hold, and so must the bound unless the time fell."""

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        time = self.time_change()
        figures = {"time": time.figure() if time else None, **self.bounds()}
        bound = _bound_holds(self, self.bound_change(), self.allowed_fall(), look)
        if not time:
            nothing = bound.reason is Reason.NOT_COMPARED
            return (bound & Decision(Reason.NOT_COMPARABLE if nothing else Reason.MET)).showing(figures)
        doubt = Reason.NOISE if self.paired else Reason.OTHER_DAY
        holds = decided(
            look.stays_under(time, self.margin), look.regressed(time, self.margin), self.timed(), doubt=doubt
        )
        if not self.paired:
            holds |= self._another_day(time, look)
            holds &= Decision(Reason.BUSY_RECORD if self.record_was_held_up() else Reason.MET)
        elif not look.last and (replayed := self.replayed_change()) and replayed.value > self.margin:
            holds &= Decision(Reason.NOISE, needs=self.timed())  # a pass now could be luck
        gain = _excuse(self, time, max(1 - self.tolerances.efficiency, SHORTEST), look)
        return (holds & (bound | gain)).showing(figures)

    def _another_day(self, time: Estimate, look: Look) -> Decision:
        """A stored time met another day's machine. What that cannot explain is a slowdown beyond any drift,
        or lost efficiency that is the code's."""
        if look.exceeds(time, BEYOND_DRIFT):
            return Decision(Reason.MISSED)
        if not self.same_baseline:
            return Decision(Reason.OTHER_DAY)
        lowest = min(self.old.estimates.efficiency(self.old.cell).low, 1) - self.tolerances.efficiency
        now, cell = self.new
        cause = blame(now, cell, lowest, look, by_replay=False)  # the bounds have their own comparison
        at_face_value = cause.reason is Reason.UNBLAMED and now.sweep.says_nothing_of_its_machine
        if at_face_value or cause.outcome == "fail":
            return Decision(Reason.MISSED)
        kept = look.meets(now.efficiency_estimate(cell), lowest)
        return Decision(Reason.OTHER_DAY, needs=() if kept else cause.needs)


@dataclass(frozen=True)
class ManyCoresCheck(Comparison):
    """The time on p cores is the work over p times the bound. A commit fails if the bound fell, unless the
    work shrank enough to make up for it. The fall is taken as a ratio: from 0.10 to 0.08 costs a quarter."""

    def timed(self) -> tuple[Need, ...]:
        """They show the work. Runs at this count, if there are any, share too few CPUs to show more."""
        return needs.timed(self.new.baseline().cell, commits=self.commits)

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        if evidence.sweep.crash(self.cell) and self.old.estimates.replays(self.old.cell):
            return Decision(Reason.CRASHED)
        if not (change := self.bound_change()) or disagreement(*self.old) or disagreement(*self.new):
            return Decision(Reason.NOT_COMPARED, needs=() if change else self.replays())
        # Work that grows with the threads lowers the bound too. The new commit gets the benefit of the doubt.
        change = change.scaled(work_growth(*self.old).likely / work_growth(*self.new).least)
        time = self.predicted_time(change)
        bound = _bound_holds(self, change, 1 + self.tolerances.predicted_bound, look)
        less_work = _excuse(self, time, self.margin, look)
        return (bound | less_work).showing({"time": time.figure() if time else None, **self.bounds()})
