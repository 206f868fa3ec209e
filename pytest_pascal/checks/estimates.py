"""A sweep's figures. Each is made of medians, as PaScal defines it, and has the estimator's interval."""

from __future__ import annotations

import functools
import math
from statistics import fmean, median

from pytest_pascal import stats
from pytest_pascal.checks.evidence import BOUND, CEILING, ENERGY, TIME, Evidence, Keys, Metric
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.stats import SHORTEST, Estimate, Figure
from pytest_pascal.stats.rule import FALSE_ALARM

# The errors of two counts' estimates come from the same iterations, and mostly cancel in their ratio.
UNCANCELLED = 0.7
REPLAY_ERROR = 0.0025  # what taking turns on one CPU adds to every replay alike
SURVEYED_SERIAL_ERROR = 0.05  # of serial time that one run saw: most differ by 3%, and a rare one by 20%


class Estimates(Evidence):
    def has_ratio(self, cell: Cell, keys: Keys = ()) -> bool:
        return bool(
            self.sweep.counted and self.seconds(cell, keys) and self.seconds(self.baseline(cell), keys)
        )

    def basis(self, cell: Cell) -> str:
        """The word for how its efficiency was found."""
        return "estimated" if any(map(self.is_estimated, (cell, self.baseline(cell)))) else "measured"

    def growth(self, cell: Cell) -> float:
        return cell.workers / self.baseline(cell).workers

    def ideal(self, cell: Cell) -> float:
        """How many times faster than its baseline the cell would be with perfect scaling."""
        return 1.0 if self.sweep.scaling == "weak" else self.growth(cell)

    def _median(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> float:
        return median(self.seconds(cell, keys, kind).values())

    def time(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> Figure:
        estimate = self.estimate(TIME, cell, kind, keys)
        if kind is RunKind.TIMED:  # rounds can agree by all missing a rare costly iteration
            sampling = self.sampling_spread(cell, keys) / math.sqrt(estimate.count)
            unseen = math.sqrt(max(sampling**2 - estimate.error**2, 0))
            own, common = self.systematic_error(cell, keys), self.common_error(cell, keys)
            estimate = estimate.with_systematic(math.hypot(own, common, unseen, self.steadying.level_error))
        return estimate.figure(self._median(cell, keys, kind))

    def energy(self, cell: Cell) -> Figure | None:
        joules = self.values(ENERGY, cell)
        return self.estimate(ENERGY, cell).figure(median(joules.values())) if joules else None

    def efficiency_estimate(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> Estimate:
        pair = cell, self.baseline(cell)
        parallel, base = (self.values(TIME, each, kind, keys) for each in pair)
        estimate = self.efficiency_of(cell, parallel, base)
        if kind is not RunKind.TIMED:
            return estimate
        projection = UNCANCELLED * max(self.systematic_error(each, keys) for each in pair)
        return estimate.with_systematic(math.hypot(projection, self.steadying.unevenness_error(cell.workers)))

    def efficiency_of(self, cell: Cell, parallel: dict[int, float], base: dict[int, float]) -> Estimate:
        return stats.compare(parallel, base, TIME.assumed_spread).inverse().scaled(1 / self.ideal(cell))

    def efficiency(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> Figure:
        if self.is_baseline(cell):
            return Figure(1.0)
        base, own = (max(self._median(each, keys, kind), SHORTEST) for each in (self.baseline(cell), cell))
        return self.efficiency_estimate(cell, keys, kind).figure(base / own / self.ideal(cell))

    def speedup(self, cell: Cell, keys: Keys = ()) -> Figure:
        return self.efficiency(cell, keys).scaled(self.growth(cell))

    def controlled_efficiency(self, cell: Cell) -> Figure | None:
        """Against copies of the baseline that ran side by side, and so met the same machine."""
        evidence = self.for_deciding
        copies = evidence.values(TIME, cell, RunKind.CONTROL)
        return self.efficiency_of(cell, evidence.values(TIME, cell), copies).figure() if copies else None

    @functools.cached_property
    def for_deciding(self) -> Estimates:
        return Estimates(self.sweep, deciding=True)

    def replays(self, cell: Cell, keys: Keys = (), metric: Metric = BOUND) -> dict[int, float]:
        return self.values(metric, cell, RunKind.REPLAY, keys)

    def surveyed_error(self, cell: Cell, keys: Keys = ()) -> float:
        """Of a bound, from the serial time that its replays were ended before."""
        key, bounds = "+".join(keys or self.judged), self.replays(cell, keys)
        runs = [run for run in self.runs(cell, RunKind.REPLAY) if run.round in bounds]
        kept = median([bounds[run.round] / max(run.bounds[key][0], SHORTEST) for run in runs] or [1.0])
        return SURVEYED_SERIAL_ERROR * max(1 - kept, 0.0)

    def bound_estimate(self, cell: Cell, keys: Keys = (), metric: Metric = BOUND) -> Estimate | None:
        """Where the baseline is several ranks, it has lost some efficiency of its own, which is taken out."""
        if not self.replays(cell, keys):
            return None
        own = self.replays(self.baseline(cell), keys) if self.baseline(cell).workers > 1 else {}
        systematic = math.hypot(REPLAY_ERROR, self.surveyed_error(cell, keys))
        estimate = self.estimate(metric, cell, RunKind.REPLAY, keys).with_systematic(systematic)
        if keys in ((), self.judged):
            growth = work_growth(self, cell)
            estimate = estimate.scaled(1 / (growth.least if metric is CEILING else growth.likely))
        return estimate.scaled(1 / median(own.values())) if own else estimate

    def straddles(self, cell: Cell, limit: float) -> bool:
        """Whether the limit lies surely above the bound, but not above its ceiling."""
        bound, ceiling = (self.bound_estimate(cell, metric=metric) for metric in (BOUND, CEILING))
        return bool(bound and ceiling and bound.most(FALSE_ALARM) < limit <= ceiling.value)

    def structural_efficiency(self, cell: Cell, keys: Keys = ()) -> Figure | None:
        if self.is_baseline(cell):
            return Figure(1.0)
        bound, ceiling = (self.bound_estimate(cell, keys, metric) for metric in (BOUND, CEILING))
        if not bound or not ceiling:
            return None
        figure = bound.figure()
        high = min(ceiling.figure().high, max(ceiling.value, 1.0))
        return Figure(figure, figure.low, high, figure.rough)

    def error_estimate(self, cell: Cell, keys: Keys = ()) -> Estimate | None:
        """Estimated time over that of full runs."""
        estimated, full = self.values(TIME, cell, keys=keys), self.seconds(cell, keys, RunKind.FULL)
        return (
            stats.compare(estimated, full, TIME.assumed_spread, paired=False) if estimated and full else None
        )

    def error(self, cell: Cell, keys: Keys = ()) -> Figure | None:
        if not self.is_estimated(cell):
            return None if self.sweep.foreign else Figure(0.0)
        if not (estimate := self.error_estimate(cell, keys)):
            return None
        ratio = estimate.figure(
            self._median(cell, keys) / max(self._median(cell, keys, RunKind.FULL), SHORTEST)
        )
        ends = abs(ratio.low - 1), abs(ratio.high - 1)
        return Figure(
            abs(ratio - 1), 0.0 if ratio.low <= 1 <= ratio.high else min(ends), max(ends), ratio.rough
        )

    def saving(self, cell: Cell, keys: Keys = (PROGRAM,)) -> Figure:
        if not self.is_estimated(cell):
            return Figure(0.0)
        spent = fmean(
            sum((run.observed or run.times).get(key, 0.0) for key in keys) for run in self.runs(cell)
        )
        whole = self.time(
            cell, keys, RunKind.FULL if self.seconds(cell, keys, RunKind.FULL) else RunKind.TIMED
        )
        saved, least, most = (
            1 - spent / max(seconds, SHORTEST) for seconds in (whole, whole.low, whole.high)
        )
        return Figure(saved, least, most, whole.rough)

    def spent(self) -> float:
        """Seconds of all runs, whatever they were for."""
        return sum(run.wall for run in self.sweep.runs)

    def full_cost(self) -> float:
        """Seconds that the same repetitions would have taken in full."""
        total = 0.0
        for cell in self.cells:
            projected = self.seconds(cell, (PROGRAM,))
            for run in self.runs(cell):
                total += run.wall + projected[run.round] - (run.observed or run.times)[PROGRAM]
        return total
