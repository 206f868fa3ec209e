"""A sweep's figures, which are both shown and judged. A time is a median, and a ratio is formed by rounds."""

from __future__ import annotations

import math
from statistics import fmean, median

from pytest_pascal import stats
from pytest_pascal.analysis.evidence import BOUND, CEILING, ENERGY, TIME, Evidence, Keys, Metric
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.ratios import BETWEEN_COUNTS, Ratio, paired
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.stats import SHORTEST, Estimate, Figure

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
        """Gives the word for how its efficiency was found."""
        return "estimated" if any(map(self.is_estimated, (cell, self.baseline(cell)))) else "measured"

    def growth(self, cell: Cell) -> float:
        return cell.workers / self.baseline(cell).workers

    def ideal(self, cell: Cell) -> float:
        """Says how many times faster than its baseline the cell would be with perfect scaling."""
        return 1.0 if self.sweep.scaling == "weak" else self.growth(cell)

    def _median(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> float:
        return median(self.seconds(cell, keys, kind).values())

    @property
    def by_medians(self) -> bool:
        """Says whether its efficiency is a ratio of medians.

        PaScal defines efficiency by medians, and its files do not say which runs were made together."""
        return self.sweep.foreign or self.sweep.by_medians

    def time(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> Figure:
        estimate = self.estimate(TIME, cell, kind, keys)
        if kind is RunKind.TIMED:  # rounds can agree by all missing a rare costly iteration
            sampling = self.sampling_spread(cell, keys) / math.sqrt(estimate.count)
            unseen = math.sqrt(max(sampling**2 - estimate.error**2, 0))
            own, common = self.systematic_error(cell, keys), self.common_error(cell, keys)
            estimate = estimate.with_systematic(math.hypot(own, common, unseen))
        return estimate.figure(self._median(cell, keys, kind))

    def energy(self, cell: Cell) -> Figure | None:
        joules = self.values(ENERGY, cell)
        return self.estimate(ENERGY, cell).figure(median(joules.values())) if joules else None

    def efficiency_ratio(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> Ratio:
        pair = self.baseline(cell), cell
        base, parallel = (
            self.with_whole_rounds(each, keys)
            if kind is RunKind.TIMED
            else self.samples(TIME, each, kind, keys)
            for each in pair
        )
        ratio = paired(base, parallel, BETWEEN_COUNTS).scaled(1 / self.ideal(cell))
        if kind is not RunKind.TIMED:
            return ratio
        return ratio.with_systematic(UNCANCELLED * max(self.systematic_error(each, keys) for each in pair))

    def efficiency(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> Figure:
        if self.is_baseline(cell):
            return Figure(1.0)
        estimate = self.efficiency_ratio(cell, keys, kind).estimate
        if not self.by_medians:
            # A verdict may rest on one round by turns, so its interval is shown.
            is_paired = bool(self.sweep.verdicts) and all(run.by_turns for run in self.runs(cell, kind))
            return estimate.figure(fewest=1 if is_paired else stats.FEWEST_ROUNDS)
        base, own = (max(self._median(each, keys, kind), SHORTEST) for each in (self.baseline(cell), cell))
        return estimate.figure(base / own / self.ideal(cell))

    def speedup(self, cell: Cell, keys: Keys = ()) -> Figure:
        return self.efficiency(cell, keys).scaled(self.growth(cell))

    def _copies_over(self, cell: Cell, other: Cell) -> Estimate | None:
        copies, timed = self.samples(TIME, cell, RunKind.CONTROL), self.with_late_times(other)
        return paired(copies, timed, BETWEEN_COUNTS).estimate if copies and timed else None

    def controlled_efficiency(self, cell: Cell) -> Figure | None:
        """Gives the efficiency against copies of the baseline that ran side by side on the same CPUs."""
        speedup = self._copies_over(cell, cell)
        return speedup.scaled(1 / self.ideal(cell)).figure() if speedup else None

    def slowdown_of_copies(self, cell: Cell) -> Estimate | None:
        return self._copies_over(cell, self.baseline(cell))

    def replays(self, cell: Cell, keys: Keys = (), metric: Metric = BOUND) -> dict[int, float]:
        return self.values(metric, cell, RunKind.REPLAY, keys)

    def surveyed_error(self, cell: Cell, keys: Keys = ()) -> float:
        """Gives a bound's error from the serial time that its replays were ended before."""
        key, bounds = "+".join(keys or self.judged), self.replays(cell, keys)
        runs = [run for run in self.runs(cell, RunKind.REPLAY) if run.round in bounds]
        kept = median([bounds[run.round] / max(run.bounds[key][0], SHORTEST) for run in runs] or [1.0])
        return SURVEYED_SERIAL_ERROR * max(1 - kept, 0.0)

    def bound_estimate(self, cell: Cell, keys: Keys = (), metric: Metric = BOUND) -> Estimate | None:
        """Estimates the bound.

        Where the baseline is several ranks, it has lost some efficiency of its own, which is taken out."""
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
        """Says whether the limit lies surely above the bound, but not above its ceiling."""
        bound, ceiling = (self.bound_estimate(cell, metric=metric) for metric in (BOUND, CEILING))
        return bool(bound and ceiling and bound.high < limit <= ceiling.value)

    def structural_efficiency(self, cell: Cell, keys: Keys = ()) -> Figure | None:
        if self.is_baseline(cell):
            return Figure(1.0)
        bound, ceiling = (self.bound_estimate(cell, keys, metric) for metric in (BOUND, CEILING))
        if not bound or not ceiling:
            return None
        figure = bound.figure()
        high = min(ceiling.figure().high, max(ceiling.value, 1.0))
        low = min(1 / self.growth(cell), figure.low) if self.is_unresolved(cell) else figure.low
        return Figure(figure, low, high, figure.rough)

    def error_estimate(self, cell: Cell, keys: Keys = ()) -> Estimate | None:
        """Gives the estimated time over that of full runs."""
        estimated, full = self.values(TIME, cell, keys=keys), self.seconds(cell, keys, RunKind.FULL)
        return (
            stats.compare(estimated.values(), full.values(), TIME.usual_spread)
            if estimated and full
            else None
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
        """Gives the seconds of all runs, whatever they were for."""
        return sum(run.wall for run in self.sweep.runs)

    def full_cost(self) -> float:
        """Gives the seconds that the same repetitions would have taken in full."""
        total = 0.0
        for cell in self.cells:
            projected = self.seconds(cell, (PROGRAM,))
            for run in self.runs(cell):
                total += run.wall + projected[run.round] - (run.observed or run.times)[PROGRAM]
        return total
