"""A cell's predicted time: the baseline's time, shared out as the bound allows, and the target's charges."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import PREDICTED_TIME, Evidence, Keys
from pytest_pascal.analysis.interpolation import COUNTS, at_count, bound_points
from pytest_pascal.analysis.self_check import disagreement
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.model.replay import Burden, Operation
from pytest_pascal.model.target import Target
from pytest_pascal.prediction.charges import CHEAPEST, DEAREST, LIKELY, Charge, Tariff
from pytest_pascal.stats import Figure

NEARLY_THE_BEST = 1.05
# Many busy cores have a lower clock rate than one, and share a cache. Each doubling may cost this much.
SLOWER_CORES = 1.04
FROM_OTHER_COUNTS = 1.15  # the factor by which an interpolated bound may be off, for each doubling
STARTS = (Operation.THREAD_START, Operation.PROCESS_START)


@dataclass(frozen=True)
class Prediction:
    cell: Cell
    time: Figure
    efficiency: Figure
    charges: Sequence[Charge]  # largest first

    @property
    def burden(self) -> float:
        """Gives the time as a multiple of what the bound alone would give."""
        return self.time / (self.time - sum(charge.seconds for charge in self.charges))


def burdens_of(evidence: Evidence, cell: Cell) -> list[Burden] | None:
    """Gives those of the cell's replay of middling work, or None if no replay has counted any."""
    replays = [run.replay for run in evidence.runs(cell, RunKind.REPLAY) if run.replay]
    counted = sorted((each for each in replays if each.burdens is not None), key=lambda each: each.work)
    return list(counted[len(counted) // 2].burdens or ()) if counted else None


def _moved(known: dict[int, list[Burden]], workers: int) -> list[Burden]:
    """Carries the burdens of the nearest replay over to another count.

    Starts grow with the workers. Any other count grows as it does between the two nearest replays."""
    nearest, *others = sorted(known, key=lambda count: abs(math.log(count / workers)))
    counts: dict[tuple[Operation, str], float] = defaultdict(float)
    for burden in known[others[0]] if others else ():
        counts[burden.operation, burden.location] += burden.count
    moved = []
    for burden in known[nearest]:
        power = float(burden.operation in STARTS)
        if there := counts[burden.operation, burden.location]:
            power = min(max(math.log(there / burden.count) / math.log(others[0] / nearest), -1.0), 1.0)
        factor = (workers / nearest) ** power
        taking_part = workers if 2 * burden.workers > nearest else min(burden.workers, workers)
        moved.append(replace(burden, count=burden.count * factor, workers=taking_part))
    return moved


class Forecast:
    """Predicts for the input of one cell. `unrecorded` are burdens that no replay can see."""

    def __init__(
        self, estimates: Estimates, cell: Cell, keys: Keys = (), unrecorded: Sequence[Burden] = ()
    ) -> None:
        self._estimates, self._cell, self._keys, self._unrecorded = estimates, cell, keys, unrecorded
        self._baseline = estimates.baseline(cell)

    def at(self, workers: int) -> Prediction | None:
        """Gives the prediction from replays of that count, or else from those of the others."""
        estimates, cell = self._estimates, at_count(self._estimates.sweep, self._cell, workers)
        if not estimates.seconds(self._baseline, self._keys):
            return None
        if cell == self._baseline:
            return Prediction(cell, estimates.time(cell, self._keys), Figure(1.0), ())
        if disagreement(estimates, cell):
            return None
        bound, burdens = estimates.structural_efficiency(cell, self._keys), burdens_of(estimates, cell)
        if bound and burdens is not None:
            return self._charged(cell, bound, burdens)
        return self._from_other_counts(cell)

    def curve(self) -> list[Prediction]:
        """Gives the baseline and each doubling, or nothing without a replay."""
        counts = sorted({self._cell.workers, *COUNTS})
        found = [
            self.at(count) for count in (self._baseline.workers, *counts) if count >= self._baseline.workers
        ]
        return list({each.cell: each for each in found if each}.values()) if all(found) else []

    def _from_other_counts(self, cell: Cell) -> Prediction | None:
        estimates, sweep = self._estimates, self._estimates.sweep
        if sweep.scaling == "weak" or self._keys not in ((), estimates.judged):
            return None
        counts = sorted({self._cell.workers, cell.workers, *COUNTS} - set(range(self._baseline.workers + 1)))
        points = bound_points(estimates, self._cell, counts)
        counted = {
            point.workers: burdens
            for point in points
            if point.replayed
            and (burdens := burdens_of(estimates, at_count(sweep, self._cell, point.workers))) is not None
        }
        if not counted:
            return None
        value = points[counts.index(cell.workers)].efficiency
        doubt = FROM_OTHER_COUNTS ** min(abs(math.log2(count / cell.workers)) for count in counted)
        bound = Figure(value, value / doubt, max(min(value * doubt, 1.0), value))
        return self._charged(cell, bound, _moved(counted, cell.workers))

    def _charged(self, cell: Cell, bound: Figure, burdens: list[Burden]) -> Prediction:
        estimates = self._estimates
        alone = estimates.time(self._baseline, self._keys)
        perfect, burdens = (
            alone / estimates.ideal(cell),
            burdens + [replace(each, workers=cell.workers) for each in self._unrecorded],
        )
        charges = {
            level: Tariff(estimates.sweep.target, perfect * cell.workers, level).charges(
                self._within(burdens, cell)
            )
            for level in (CHEAPEST, LIKELY, DEAREST)
        }
        least, likely, most = (sum(charge.seconds for charge in each) for each in charges.values())
        slower = SLOWER_CORES ** math.log2(estimates.growth(cell))
        time = perfect / bound + likely
        low, high = perfect / bound.high + least, slower * perfect / bound.low + most
        # The baseline's own error is independent of the model's, and cancels in the efficiency.
        below, above = (
            math.hypot(math.log(end / time), math.log(own / alone))
            for end, own in ((low, alone.low), (high, alone.high))
        )
        return Prediction(
            cell,
            Figure(time, time * math.exp(-below), time * math.exp(above)),
            Figure(perfect / time, perfect / high, perfect / low),
            charges[LIKELY],
        )

    def _within(self, burdens: list[Burden], cell: Cell) -> list[Burden]:
        """Keeps the burdens of a region that is not the judged one, as far as replays have counted them."""
        if self._keys in ((), self._estimates.judged):
            return burdens
        runs = self._estimates.runs(cell, RunKind.REPLAY)
        own = (run.replay.by_region.get("+".join(self._keys)) for run in runs if run.replay)
        return list(next(filter(None, own), ()))


def best_of(curve: Sequence[Prediction]) -> Prediction:
    """Gives the one with the fewest workers whose time is nearly the best."""
    best = min(each.time for each in curve)
    return next(each for each in curve if each.time <= NEARLY_THE_BEST * best)


def replayed_charges(
    evidence: Evidence, cell: Cell, target: Target | None
) -> tuple[float, list[Charge]] | None:
    """Gives the time that the bound allows, and the charges on top of it, from replays alone.

    Two commits are compared by these, since their replays are made by turns. Older records have none."""
    burdens, times = burdens_of(evidence, cell), evidence.values(PREDICTED_TIME, cell, RunKind.REPLAY)
    if burdens is None or not times:
        return None
    work = median(run.replay.work for run in evidence.runs(cell, RunKind.REPLAY) if run.replay)
    return median(times.values()), Tariff(target, work).charges(burdens)


def burden_factor(evidence: Evidence, cell: Cell, target: Target | None) -> float | None:
    """Gives the factor by which those charges lengthen the time."""
    found = replayed_charges(evidence, cell, target)
    return 1 + sum(charge.seconds for charge in found[1]) / found[0] if found else None
