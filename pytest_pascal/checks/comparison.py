"""One cell at two commits: how its time and its bound have changed, and how far they may."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.evidence import BOUND, CEILING, REPLAYED_TIME, TIME, ByRound, Metric
from pytest_pascal.checks.matching import Side, same_hardware
from pytest_pascal.model import Cell, Commit, Need, RunKind
from pytest_pascal.model.runs import DISTURBED
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.stats import Estimate, Figure

REGRESSION = "regression"
TIME_TOLERANCES = 3  # code layout alone moves times by several per cent
METHODS_DIFFER = 1.3  # the event replay and slow motion can be this far apart on one program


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
    def same_cpus(self) -> bool:
        """An oversubscribed count takes as long as the CPUs allow that it had to share."""
        old, new = self.old.estimates.sweep, self.new.estimates.sweep
        crowded = [self.cell.workers in sweep.crowded for sweep in (old, new)]
        # A record that names no usable CPUs still names its cores.
        as_many = old.usable == new.usable if old.usable else old.hardware.cores == new.hardware.cores
        return not any(crowded) or (all(crowded) and as_many)

    @property
    def same_baseline(self) -> bool:
        return self.old.baseline().cell.workers == self.new.baseline().cell.workers

    def record_was_held_up(self) -> bool:
        """Whether other processes took more of its time than of today's, which would hide a rise."""
        old, new = (estimates.contended_share(cell) for estimates, cell in (self.old, self.new))
        return old - new > DISTURBED

    @property
    def commits(self) -> tuple[Commit, ...]:
        """Those that can still be run."""
        return tuple(Commit) if self.paired else (Commit.TESTED,)

    def _values(self, metric: Metric, kind: RunKind) -> list[ByRound]:
        """Old and new. The event replay and slow motion err differently, so only like is set against like."""
        by_method = (
            [side.values(metric, kind, slow_motion) for side in (self.old, self.new)]
            for slow_motion in (False, True)
        )
        return max(by_method, key=lambda pair: min(map(len, pair)))

    def time_change(self) -> Estimate | None:
        """New over old."""
        old, new = self._values(TIME, RunKind.TIMED)
        if not (old and new and self.timeable and self.same_cpus):
            return None
        surveys = math.hypot(*(estimates.common_error(cell) for estimates, cell in (self.old, self.new)))
        return stats.compare(new, old, TIME.assumed_spread, self.paired).with_systematic(surveys)

    def _ratios(self, metric: Metric, kind: RunKind) -> list[float]:
        """The same, for each new run."""
        old, new = self._values(metric, kind)
        if not old:
            return []
        typical, beside = median(old.values()), old if self.paired else {}
        return [value / max(beside.get(number, typical), stats.SHORTEST) for number, value in new.items()]

    def replayed_change(self, others: Sequence[float] = ()) -> Estimate | None:
        """In the time that the replays give, with any `others` as further samples of it."""
        samples = [*self._ratios(REPLAYED_TIME, RunKind.REPLAY), *others]
        return stats.estimate(samples, TIME.assumed_spread) if samples and self.timeable else None

    def _work_ratios(self) -> list[float]:
        """From the baselines' times. That of several ranks also holds what their own bound has lost."""
        base = replace(self, old=self.old.baseline(), new=self.new.baseline())
        times = base._ratios(TIME, RunKind.TIMED) if self.same_baseline else []
        if base.cell.workers == 1:
            return times
        return [ratio * kept.value for ratio in times] if (kept := base.bound_change()) else []

    def predicted_time(self, bound_change: Estimate) -> Estimate | None:
        """New over old. Every change of the work is a sample, over the bound's change."""
        return self.replayed_change([ratio / bound_change.value for ratio in self._work_ratios()])

    def allowed_fall(self) -> float:
        """The old bound over the lowest that the tolerance allows."""
        before = median(self.old.estimates.replays(self.old.cell).values() or [1])
        return 1 / max(1 - self.tolerances.efficiency / before, stats.SHORTEST)

    def bound_change(self) -> Estimate | None:
        """Where the methods differ, it takes a ceiling far below the old bound to show anything."""
        old, new = self._values(BOUND, RunKind.REPLAY)
        if old and new:  # the machine's speed cancels within each replay, so pairs would gain nothing
            return stats.compare(new, old, BOUND.assumed_spread, paired=False)
        old, new = (
            self.old.estimates.replays(self.old.cell),
            self.new.estimates.replays(self.cell, (), CEILING),
        )
        change = stats.compare(new, old, BOUND.assumed_spread, self.paired) if old and new else None
        return change if change and change.value * METHODS_DIFFER < 1 else None

    def surveyed_error(self) -> float:
        """Each commit has a survey of its own, whose noise would pass for a change of the bound."""
        return math.hypot(*(estimates.surveyed_error(cell) for estimates, cell in (self.old, self.new)))

    def bounds(self) -> dict[str, Figure | None]:
        sides = {"bound before": self.old, "bound now": self.new}
        return {name: estimates.structural_efficiency(cell) for name, (estimates, cell) in sides.items()}

    def timed(self) -> tuple[Need, ...]:
        """The runs that would tell more of the time. A record can only be set against an efficiency."""
        cells = [self.cell] if self.paired else [self.cell, self.new.estimates.baseline(self.cell)]
        return needs.timed(*cells, commits=self.commits)

    def replays(self) -> tuple[Need, ...]:
        """None where a side has no bound to give."""
        had = needs.can_replay(*self.old) if self.paired else self.old.estimates.replays(self.old.cell)
        made = min(len(estimates.replays(cell)) for estimates, cell in (self.old, self.new))
        in_vain = made >= stats.FEWEST and not self.bound_change()
        return needs.replays(*self.new, commits=self.commits) if had and not in_vain else ()

    def gave_up(self) -> bool:
        """Whether a side's bound was withheld after some of its replay runs."""
        return not all(needs.can_replay(*side) for side in (self.old, self.new))
