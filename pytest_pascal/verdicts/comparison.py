"""One cell at two commits: how its time and its bound have changed, and how far they may."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import median

from pytest_pascal import stats
from pytest_pascal.analysis import needs, ratios
from pytest_pascal.analysis.estimates import SURVEYED_SERIAL_ERROR
from pytest_pascal.analysis.evidence import BOUND, CEILING, PREDICTED_TIME, REPLAY_SPREAD, Metric
from pytest_pascal.analysis.matching import Side, same_hardware, surveyed_by_turns
from pytest_pascal.analysis.ratios import BETWEEN_COMMITS, Ratio, Samples
from pytest_pascal.model import Cell, Commit, Need
from pytest_pascal.prediction.forecast import burden_factor
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.stats import Figure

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
        """Gives the share by which a lower bound may raise the time at a count that is not measured."""
        return min(self.time, TIME_TOLERANCES * self.efficiency)


@dataclass(frozen=True)
class Comparison:
    """One cell at two commits. `paired` says that both are measured now, and neither is a record."""

    old: Side
    new: Side
    tolerances: Tolerances
    paired: bool
    name: str = REGRESSION

    @property
    def cell(self) -> Cell:
        return self.new.cell

    @property
    def timeable(self) -> bool:
        return same_hardware(self.old.estimates.sweep, self.new.estimates.sweep)

    @property
    def same_cpus(self) -> bool:
        """Says whether the count had as many CPUs.

        An oversubscribed count takes as long as the CPUs allow that it had to share."""
        old, new = self.old.estimates.sweep, self.new.estimates.sweep
        crowded = [self.cell.workers in sweep.crowded for sweep in (old, new)]
        # A record that names no usable CPUs still names its cores.
        as_many = old.usable == new.usable if old.usable else old.hardware.cores == new.hardware.cores
        return not any(crowded) or (all(crowded) and as_many)

    @property
    def same_baseline(self) -> bool:
        return self.old.baseline().cell.workers == self.new.baseline().cell.workers

    @property
    def commits(self) -> tuple[Commit, ...]:
        """Lists the commits that can still be run."""
        return tuple(Commit) if self.paired else (Commit.TESTED,)

    @property
    def _surveyed_by_turns(self) -> bool:
        return surveyed_by_turns(self.old.estimates.sweep, self.new.estimates.sweep)

    def _ratio(self, new: Samples, old: Samples, spread_by_turns: float) -> Ratio:
        return ratios.paired(new, old, spread_by_turns) if self.paired else ratios.unpaired(new, old)

    def time_change(self) -> Ratio | None:
        """Gives the new time over the old."""
        sides = self.new, self.old
        new, old = (estimates.with_whole_rounds(cell) for estimates, cell in sides)
        if not (old and new and self.timeable and self.same_cpus):
            return None
        surveys = math.hypot(*(estimates.common_error(cell) for estimates, cell in sides))
        surveys = min(surveys, BETWEEN_COMMITS) if self._surveyed_by_turns else surveys
        return self._ratio(new, old, BETWEEN_COMMITS).with_systematic(surveys)

    def _replays(self, metric: Metric) -> list[Samples]:
        """Gives the new and the old. The two ways to replay err differently, so like is set against like."""
        by_method = ([side.replays(metric, slow) for side in (self.new, self.old)] for slow in (False, True))
        return max(by_method, key=lambda pair: min(map(len, pair)))

    def predicted_time(self) -> Ratio | None:
        """Gives the new time over the old, on the target. A replay takes out its own waits."""
        new, old = self._replays(PREDICTED_TIME)
        if not (old and new and self.timeable):
            return None
        change = self._ratio(new, old, REPLAY_SPREAD).estimate.scaled(self.burden_rise())
        return Ratio(change.with_systematic(self._surveyed_error()))

    def burden_rise(self) -> float:
        """Gives the new burden over the old, both on the new one's target. An old record may have none."""
        target = self.new.estimates.sweep.target
        new, old = (burden_factor(*side, target) for side in (self.new, self.old))
        return new / old if new and old else 1.0

    def allowed_fall(self) -> float:
        """Gives the share by which the time rises, if the bound falls by its tolerance."""
        before = median(self.old.estimates.replays(self.old.cell).values() or [1])
        return 1 / max(1 - self.tolerances.efficiency / before, stats.SHORTEST) - 1

    def bound_fall(self) -> Ratio | None:
        """Gives the old bound over the new. Across methods, only a far lower ceiling shows a fall."""
        new, old = ([sample.value for sample in side.values()] for side in self._replays(BOUND))
        is_alike = bool(old and new)
        if not is_alike:
            is_loose = self.old.estimates.is_unresolved(self.old.cell)
            old = [] if is_loose else list(self.old.estimates.replays(self.old.cell).values())
            new = list(self.new.estimates.replays(self.cell, (), CEILING).values())
        if not (old and new):
            return None
        # The machine's speed cancels within each replay, so pairs would gain nothing.
        fall = stats.compare(new, old, BOUND.usual_spread).inverse().with_systematic(self._surveyed_error())
        return Ratio(fall) if is_alike or fall.value > METHODS_DIFFER else None

    def _surveyed_error(self) -> float:
        """Gives the error that the surveys add.

        Each commit has a survey of its own, whose noise would pass for a change of the bound."""
        errors = [estimates.surveyed_error(cell) for estimates, cell in (self.old, self.new)]
        if self._surveyed_by_turns:
            return max(errors) * BETWEEN_COMMITS / SURVEYED_SERIAL_ERROR
        return math.hypot(*errors)

    def bounds(self) -> dict[str, Figure | None]:
        sides = {"bound before": self.old, "bound now": self.new}
        return {name: estimates.structural_efficiency(cell) for name, (estimates, cell) in sides.items()}

    def timed(self) -> tuple[Need, ...]:
        """Gives the runs that would tell more of the time. A record can only be set against an efficiency."""
        cells = [self.cell] if self.paired else [self.cell, self.new.estimates.baseline(self.cell)]
        return needs.timed(*cells, commits=self.commits)

    def replays(self, most: float = math.inf, least: int = stats.FEWEST_ROUNDS) -> tuple[Need, ...]:
        """Asks for replays, unless a side has no bound to give."""
        had = needs.can_replay(*self.old) if self.paired else self.old.estimates.replays(self.old.cell)
        made = min(len(estimates.replays(cell)) for estimates, cell in (self.old, self.new))
        in_vain = made >= stats.FEWEST and not self.bound_fall()
        return needs.replays(*self.new, most, least, self.commits) if had and not in_vain else ()
