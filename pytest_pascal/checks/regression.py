"""The check of one commit against another, at a count that is measured."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.blame import blame, gauge_slowdown
from pytest_pascal.checks.decision import Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import BOUND, CEILING, REPLAYED_TIME, TIME, ByRound, Metric
from pytest_pascal.checks.matching import Side, same_hardware
from pytest_pascal.model import Cell, Commit, Need, RunKind
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.stats import Answer, Estimate, Figure, Look
from pytest_pascal.stats.rule import is_below

REGRESSION = "regression"
TIME_TOLERANCES = 3  # code layout alone moves times by several per cent
BEYOND_DRIFT = 2.3  # from one day to another, a shared core can fall to half its speed
METHODS_DIFFER = 1.3  # the event replay and slow motion can be this far apart on one program
FEWEST_TO_EXCUSE = 6  # one burst of a neighbour can slow all of the reference's first three runs
# An excuse is looked for in every round, and overrules other evidence. So it clears its limit by this many
# standard errors more than a pass does.
EXCUSE_ERRORS = 2


@dataclass(frozen=True)
class Tolerances:
    """What a commit may cost."""

    efficiency: float
    time: float
    memory: float | None = None

    @classmethod
    def of(cls, settings: Settings) -> Tolerances:
        usual = TIME_TOLERANCES * settings.tolerance
        time = usual if settings.time_tolerance is None else settings.time_tolerance
        return cls(settings.tolerance, time, settings.memory_tolerance)

    @property
    def predicted_bound(self) -> float:
        """The share by which a lower bound may raise the time at a count that is not measured."""
        return min(self.time, TIME_TOLERANCES * self.efficiency)


@dataclass(frozen=True)
class Comparison:
    """One cell at two commits. `paired`: they are measured in turns, and so meet the same machine."""

    old: Side
    new: Side
    tolerances: Tolerances
    paired: bool
    name: str = REGRESSION

    @property
    def cell(self) -> Cell:
        return self.new.cell

    @property
    def margin(self) -> float:
        return 1 + self.tolerances.time

    @property
    def timeable(self) -> bool:
        return same_hardware(self.old.estimates.sweep, self.new.estimates.sweep)

    @property
    def commits(self) -> tuple[Commit, ...]:
        """Those that can still be run."""
        return tuple(Commit) if self.paired else (Commit.TESTED,)

    def at_fewest_workers(self) -> Comparison:
        return replace(self, old=self.old.at_fewest_workers(), new=self.new.at_fewest_workers())

    def _values(self, metric: Metric, kind: RunKind) -> list[ByRound]:
        """Old and new. The event replay and slow motion err differently, so only like is set against like."""
        sides = self.old, self.new
        values = [estimates.values(metric, cell, kind) for estimates, cell in sides]
        if kind is not RunKind.REPLAY:
            return values
        slow = [
            {run.round for run in estimates.runs(cell, kind) if run.replay and run.replay.slow_motion}
            for estimates, cell in sides
        ]
        by_method = (
            [
                {number: value for number, value in own.items() if (number in rounds) == slow_motion}
                for own, rounds in zip(values, slow, strict=True)
            ]
            for slow_motion in (False, True)
        )
        return max(by_method, key=lambda pair: min(map(len, pair)))

    def change(self, metric: Metric, kind: RunKind) -> Estimate | None:
        """New over old."""
        old, new = self._values(metric, kind)
        if not (old and new):
            return None
        surveys = (side.estimates.common_error(side.cell) for side in (self.old, self.new) if metric is TIME)
        paired = self.paired and metric is not BOUND  # the machine's speed cancels within each replay
        return stats.compare(new, old, metric.assumed_spread, paired).with_systematic(math.hypot(*surveys))

    def ratios(self, metric: Metric, kind: RunKind) -> list[float]:
        """The same, for each new run."""
        old, new = self._values(metric, kind)
        if not old:
            return []
        typical, beside = median(old.values()), old if self.paired else {}
        return [value / max(beside.get(number, typical), stats.SHORTEST) for number, value in new.items()]

    def bound_change(self) -> Estimate | None:
        """Where the methods differ, it takes a ceiling far below the old bound to show anything."""
        if change := self.change(BOUND, RunKind.REPLAY):
            return change
        old, new = (
            self.old.estimates.replays(self.old.cell),
            self.new.estimates.replays(self.cell, metric=CEILING),
        )
        change = stats.compare(new, old, BOUND.assumed_spread, self.paired) if old and new else None
        return change if change and change.value * METHODS_DIFFER < 1 else None

    def bounds(self) -> dict[str, Figure | None]:
        sides = {"bound before": self.old, "bound now": self.new}
        return {name: estimates.structural_efficiency(cell) for name, (estimates, cell) in sides.items()}

    def replays(self) -> tuple[Need, ...]:
        """None where a side has no bound to give."""
        had = needs.can_replay(*self.old) if self.paired else self.old.estimates.replays(self.old.cell)
        made = min(len(estimates.replays(cell)) for estimates, cell in (self.old, self.new))
        in_vain = made >= stats.FEWEST and not self.bound_change()
        return needs.replays(*self.new, commits=self.commits) if had and not in_vain else ()

    def gave_up(self) -> bool:
        """Whether a side's bound was withheld after some of its replay runs."""
        return not all(needs.can_replay(*side) for side in (self.old, self.new))

    def holds(self, rise: Estimate, limit: float, look: Look) -> Answer:
        """Whether a cost rose by no more than `limit`. A false alarm is the failure of a commit that changed
        little or nothing. So a miss lies beyond half the limit with all of the look's confidence, and
        beyond the limit itself with the confidence that backs up a miss, or most likely at the last look."""
        if look.at_most(rise, limit) is Answer.MEETS:
            return Answer.MEETS
        clear = look.at_most(rise, math.sqrt(limit)) is Answer.MISSES
        beyond = rise.value > limit if look.last else is_below(rise.inverse(), 1 / limit)
        return Answer.MISSES if clear and beyond else Answer.UNKNOWN

    def excuses(self, time: Estimate, limit: float, look: Look) -> bool:
        """Whether the time is so surely within `limit` that a lower bound does not matter."""
        if look.last:
            return look.at_most(time, limit) is Answer.MEETS
        surely = limit / math.exp(EXCUSE_ERRORS * time.least_error)
        return time.count >= FEWEST_TO_EXCUSE and look.at_most(time, surely) is Answer.MEETS


@dataclass(frozen=True)
class RegressionCheck(Comparison):
    @property
    def _gain(self) -> float:
        """The share of the old time below which a commit counts as faster."""
        return max(1 - self.tolerances.efficiency, stats.SHORTEST)

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        time = self.change(TIME, RunKind.TIMED) if self.timeable else None
        figures = {"time": time.figure() if time else None, **self._efficiencies(), **self.bounds()}
        structure = self._structure(look)
        replays = self.replays() if structure is Answer.UNKNOWN else ()
        cells = [self.cell] if self.paired else [self.cell, evidence.baseline(self.cell)]
        timed = needs.timed(*cells, commits=self.commits)
        if not time:
            reasons = {Answer.MEETS: Reason.MET, Answer.MISSES: Reason.STRUCTURE, None: Reason.NOT_COMPARABLE}
            return Decision(reasons.get(structure, Reason.NOISY_STRUCTURE), figures, replays)
        holds = self.holds(time, self.margin, look)
        # A busy neighbour blurs the measured time, but not the replayed one.
        replayed = self.change(REPLAYED_TIME, RunKind.REPLAY) if self.paired else None
        if replayed and replayed.value > self.margin and holds is not Answer.MISSES:
            holds, replays = self._with_replayed(time, replayed, look), self.replays()
        # Efficiency also falls when the parallel part gets faster, which is no regression.
        faster = self.excuses(time, self._gain, look)
        if (holds is Answer.MEETS and structure in (Answer.MEETS, None)) or faster:
            return Decision(Reason.FASTER if is_below(time, 1 / self.margin) else Reason.MET, figures)
        if structure is Answer.MISSES and self._no_faster(time):
            return Decision(Reason.STRUCTURE, figures)
        if holds is Answer.MISSES:
            return Decision(Reason.SLOWER, figures) if self.paired else self._since_then(time, figures, look)
        if holds is Answer.MEETS and structure is Answer.UNKNOWN:
            return Decision(Reason.NOISY_STRUCTURE, figures, replays + timed * self._needs_times(time))
        return Decision(Reason.NOISE if self.paired else Reason.OTHER_DAY, figures, timed + replays)

    def _efficiencies(self) -> dict[str, Figure | None]:
        sides = {"before": self.old, "now": self.new}
        return {name: estimates.efficiency(cell) for name, (estimates, cell) in sides.items()}

    def _structure(self, look: Look) -> Answer | None:
        """Whether the bound is within the tolerance of what it was. None where there is none to be had."""
        if change := self.bound_change():
            before = self.old.estimates.estimate(BOUND, self.old.cell, RunKind.REPLAY).value
            least = max(1 - self.tolerances.efficiency / before, stats.SHORTEST)
            answer = self.holds(change.inverse(), 1 / least, look)
            return None if answer is Answer.UNKNOWN and look.last and self.gave_up() else answer
        return Answer.UNKNOWN if self.replays() and not look.last else None

    def _no_faster(self, time: Estimate) -> bool:
        signs = filter(None, (time, self.change(REPLAYED_TIME, RunKind.REPLAY)))
        slower = any(is_below(sign.inverse(), 1 / self._gain) for sign in signs)
        return slower and not is_below(time, self._gain)

    def _with_replayed(self, time: Estimate, replayed: Estimate, look: Look) -> Answer:
        """Where replays seem slower, they can confirm a measured rise, and they hold back an early pass."""
        risen = time.value > self.margin and is_below(time.inverse(), 1)
        if risen and self.holds(replayed, self.margin, look) is Answer.MISSES:
            return Answer.MISSES
        return self.holds(time, self.margin, look) if look.last else Answer.UNKNOWN

    def _needs_times(self, time: Estimate) -> bool:
        """A bound that seems to have fallen fails the commit only if it is known to be no faster."""
        change = self.bound_change()
        return bool(change and change.value < 1 - self.tolerances.efficiency / 2) and not self._no_faster(
            time
        )

    def _since_then(self, time: Estimate, figures: dict[str, Figure | None], look: Look) -> Decision:
        """A stored time met another day's machine. What that cannot explain is a slowdown beyond any drift,
        or lost efficiency that is the code's."""
        (was, old_cell), (now, cell) = self.old, self.new
        if look.at_most(time, BEYOND_DRIFT) is Answer.MISSES:
            return Decision(Reason.SLOWER, figures)
        lowest = min(was.efficiency(old_cell).low, 1) - self.tolerances.efficiency
        efficiency = now.efficiency_estimate(cell)
        if not is_below(efficiency, lowest):
            return Decision(Reason.OTHER_DAY, figures)
        cause = blame(now, cell, lowest)
        as_measured = cause is Reason.UNBLAMED and look.last and not gauge_slowdown(now, cell)
        if look.at_least(efficiency, lowest) is Answer.MISSES and (cause.outcome == "fail" or as_measured):
            return Decision(Reason.SLOWER, figures)
        more = needs.timed(cell, now.baseline(cell)) + needs.beside_a_timed_run(cell, RunKind.CONTROL)
        return Decision(Reason.OTHER_DAY, figures, more)
