"""The checks of one commit against another: at a count that is measured, and at one that is predicted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.ratios import Ratio
from pytest_pascal.analysis.self_check import disagreement
from pytest_pascal.stats import Limit
from pytest_pascal.verdicts.comparison import Comparison
from pytest_pascal.verdicts.decision import Decision, Reason, judged
from pytest_pascal.verdicts.thresholds import by_timed_runs

BEYOND_DRIFT = 2.3  # from one day to another, a shared core can fall to half its speed
BEYOND_LAYOUT = 1.05  # Where the linker puts the same code moves its time by several per cent.
MOST_REPLAYS = 6  # for a bound that can only undo a pass


def _is_gain(check: Comparison, time: Ratio, fall: Ratio | None) -> bool:
    """Says whether the time has surely fallen.

    Against a record, the machine may have gained as well, which the bound does not show."""
    rose = fall and fall.estimate.high * BEYOND_LAYOUT < 1
    least = BEYOND_LAYOUT if check.paired or rose else BEYOND_DRIFT
    return time.estimate.count >= stats.FEWEST_ROUNDS and all(case.high * least < 1 for case in time.cases)


@dataclass(frozen=True)
class RegressionCheck(Comparison):
    """The time may rise by its tolerance. That is wide because of code layout, which moves no bound. So where
    the bound has surely fallen, the time is held to the efficiency's tolerance."""

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        time, fall = self.time_change(), self.bound_fall()
        figures = {"time": time.estimate.figure() if time else None, **self.bounds()}
        allowed = Limit.rise_of(self.allowed_fall())
        bound = judged(fall, allowed, last, self.replays()) if fall else None
        if not time:
            return (bound or Decision(Reason.NOT_COMPARABLE, needs=self.replays())).showing(figures)
        decision, strict = self._by_time(time, last), Limit.rise_of(self._rise_with_a_lower_bound)
        if decision.outcome == "fail":
            return decision.showing(figures)
        if bound and bound.reason is Reason.MISSED:
            found = judged(time, strict, last, self.timed())
            found = replace(found, reason=Reason.STRUCTURE) if found.outcome == "fail" else found
            decision = decision if found.outcome == "pass" else found
        elif not strict.allows(time.estimate) and (not bound or bound.outcome != "pass"):
            decision = decision.needing(self.replays(MOST_REPLAYS, least=0))
        if decision.outcome == "pass" and _is_gain(self, time, fall):
            decision = replace(decision, reason=Reason.GAIN)
        elif time.estimate.count < stats.FEWEST_ROUNDS and time.estimate.high * BEYOND_LAYOUT < 1:
            decision = decision.needing(self.timed())  # to confirm a gain
        return decision.showing(figures)

    @property
    def _rise_with_a_lower_bound(self) -> float:
        """Gives the rise that a commit with a lower bound may have.

        A record's time met another day's machine, so it takes a fall to show that there is no rise."""
        efficiency = self.tolerances.efficiency
        return min(efficiency, self.tolerances.time) if self.paired else -efficiency

    def _by_time(self, time: Ratio, last: bool) -> Decision:
        decision = judged(time, Limit.rise_of(self.tolerances.time), last, self.timed())
        if self.paired or decision.outcome == "pass":
            return decision
        if time.estimate.value <= 1 + self.tolerances.time:
            return decision
        return self._against_another_day(time, last).needing(decision.needs)

    def _against_another_day(self, time: Ratio, last: bool) -> Decision:
        """Judges a rise against a record.

        Another day's machine explains neither a slowdown beyond any drift, nor lost efficiency."""
        if all(case.low > BEYOND_DRIFT for case in time.cases):
            return Decision(Reason.MISSED)
        if not self.same_baseline:
            return Decision(Reason.OTHER_DAY)
        lowest = min(self.old.estimates.efficiency(self.old.cell).low, 1) - self.tolerances.efficiency
        kept = by_timed_runs(*self.new, Limit.at_least(lowest, 0), last)
        return kept if kept.reason is Reason.MISSED else Decision(Reason.OTHER_DAY, needs=kept.needs)


@dataclass(frozen=True)
class ManyCoresCheck(Comparison):
    """The time on p cores is the work over p times the bound. A commit fails where that time has risen and
    the bound has fallen. More work alone is for the timed counts to judge."""

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        if evidence.sweep.crash(self.cell) and self.old.estimates.replays(self.old.cell):
            return Decision(Reason.CRASHED)
        if not (fall := self.bound_fall()) or disagreement(*self.old) or disagreement(*self.new):
            return Decision(Reason.NO_REPLAY, needs=() if fall else self.replays())
        # Work that grows with the threads lowers the bound too. The new commit gets the benefit of the doubt.
        growth, time, more = work_growth(*self.new), self.predicted_time(), self.replays()
        fall = fall.scaled(growth.least / work_growth(*self.old).likely * self.burden_rise())
        decision = judged(fall, Limit.rise_of(self.tolerances.predicted_bound), last, more)
        if growth.needs_pairs and decision.outcome == "pass":
            decision = decision.needing(more)
        if time:
            decision = judged(time, Limit.rise_of(self.tolerances.time), last, more) | decision
            if decision.outcome == "pass" and _is_gain(self, time, fall):
                decision = Decision(Reason.GAIN)
            elif self.paired and time.estimate.value * BEYOND_LAYOUT < 1:
                decision = decision.needing(self.replays(stats.FEWEST, least=0))
        return decision.showing({"time": time.estimate.figure() if time else None, **self.bounds()})
