"""A sweep's figures: each cell's runs, pooled into times and the ratios between them."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import fmean, median

import numpy as np

from pytest_pascal import stats
from pytest_pascal.extrapolation import steps
from pytest_pascal.extrapolation.steps import StepModel
from pytest_pascal.model import PROGRAM, Cell, Loop, Role, Run, Sweep, region_ids
from pytest_pascal.stats import CONFIDENCE, Figure

TRUNCATION_DOUBT = 0.01  # a thinned loop's caches and clocks differ a little from the full one's
INTRUSION = 0.1
SLOW_DRIFT = 0.01  # what runs close in time cannot show of the machine
REPLAY_DOUBT = 0.005
SHORTER = 0.9

Keys = tuple[str, ...]


def _steps_seen(run: Run) -> float:
    return math.prod(loop.seen for loop in run.loops if loop.kind == "step")


def _within_its_own_error(evening: float, loop: Loop) -> float:
    """Other rounds may take out as much imbalance as this run's sample could have caused, and add none."""
    return min(max(evening, 1 / (1 + 3 * math.sqrt(loop.variance * len(loop.shares)))), 1.0)


class Estimates:
    """A view of the runs made so far. `keys` name the regions to add up; none means the judged one."""

    def __init__(self, sweep: Sweep, region: str | None = None) -> None:
        self.sweep = sweep
        self._runs: dict[tuple[Cell, Role], list[Run]] = defaultdict(list)
        for run in sweep.runs:
            self._runs[run.cell, run.role].append(run)
        for runs in self._runs.values():  # where a loop ran further, the first run stands for the cell
            furthest = max(map(_steps_seen, runs))
            runs.sort(key=lambda run: _steps_seen(run) < SHORTER * furthest)
        self.cells = [cell for cell in sweep.cells if self._runs.get((cell, "timed"))]
        self.ids = region_ids(list(sweep.regions))
        self.judged = sweep.keys(region or sweep.judged_region)
        self._models: dict[tuple[Cell, int], StepModel] = {}
        self._seconds: dict[tuple[Cell, Keys, Role, bool], dict[int, float]] = {}

    def runs(self, cell: Cell, role: Role = "timed") -> list[Run]:
        return self._runs.get((cell, role), [])

    def baseline(self, cell: Cell) -> Cell:
        return self.sweep.baseline(cell)

    def is_baseline(self, cell: Cell) -> bool:
        return cell == self.baseline(cell)

    def is_estimated(self, cell: Cell) -> bool:
        return any(run.truncated for run in self.runs(cell))

    def intruded(self, cell: Cell, role: Role = "timed") -> bool:
        """Whether other processes took enough of its CPUs to be the cause of its waits."""
        runs = [run for run in self.runs(cell, role) if run.account or run.intruders]
        capacity = cell.workers * sum((run.observed or run.times)[PROGRAM] for run in runs)
        return sum(run.intruders for run in runs) > INTRUSION * capacity + 0.02

    def loops(self, cell: Cell, loop_id: int, role: Role = "timed") -> list[Loop]:
        return [loop for run in self.runs(cell, role) for loop in run.loops if loop.id == loop_id]

    def _furthest(self, cell: Cell, loop_id: int) -> list[Loop]:
        loops = self.loops(cell, loop_id)
        return [loop for loop in loops if loop.seen >= SHORTER * loops[0].seen]

    def _as_those_that_ran_further(self, cell: Cell, loop: Loop) -> list[float]:
        """For each longer run: its whole time over what a prefix as short as this one would project."""
        ratios = []
        for longer in self._furthest(cell, loop.id):
            if loop.truncated and loop.seen < SHORTER * longer.seen:
                costs, points = np.array(longer.cost), steps.points_in_loop(longer)
                prefix = np.interp(loop.seen * points, np.arange(len(costs) + 1), np.cumsum([0, *costs]))
                ratios.append(self.step_model(cell, loop.id).total(costs) * loop.seen / max(prefix, 1e-15))
        return ratios

    def step_model(self, cell: Cell, loop_id: int) -> StepModel:
        if (cell, loop_id) not in self._models:
            loops = self._furthest(cell, loop_id)
            model = steps.fit_steps(steps.cost_rows(loops), steps.points_in_loop(loops[0])) if loops else None
            self._models[cell, loop_id] = model or StepModel(0, math.nan, 0.0)
        return self._models[cell, loop_id]

    def _over_flat(self, cell: Cell, loop: Loop, pooled: bool) -> float:
        """The loop's estimated time over its flat projection, which is what a run's times hold."""
        if self.sweep.estimator == "median":
            return loop.median_ratio
        costs = np.array(loop.cost)
        if not costs.sum():
            return 1.0
        if loop.kind == "sample":
            evening = self._evening(cell, loop)
            return evening if pooled else _within_its_own_error(evening, loop)
        if loop.kind == "paramount":
            return loop.seen + (1 - loop.seen) * steps.steady_mean(costs, loop.lanes) / float(costs.mean())
        if ratios := self._as_those_that_ran_further(cell, loop):
            return median(ratios)
        projected = self.step_model(cell, loop.id).total(costs) / (
            float(costs.mean()) * steps.points_in_loop(loop)
        )
        return 1.0 if math.isnan(projected) else projected

    def _evening(self, cell: Cell, loop: Loop) -> float:
        """Takes out the imbalance between threads that is the sample's own, by pooling the rounds."""
        if len(loop.shares) < 2:
            return 1.0
        alike = [
            other
            for other in self.loops(cell, loop.id)
            if len(other.shares) == len(loop.shares) and other is not loop
        ]
        if not alike:
            return 1.0
        variance = fmean(other.variance for other in (loop, *alike)) * len(loop.shares)
        rounds = 1 + len(alike)  # they pick different iterations, until they have seen all
        lasting = variance / rounds * max(1 - rounds * loop.seen, 0) / max(1 - loop.seen, 1e-9)
        shares = stats.steadied(np.array([other.shares for other in (loop, *alike)]), variance, lasting)
        return float(shares[0].max()) / max(loop.shares)

    def _projected(self, run: Run, keys: Keys, pooled: bool) -> float:
        seconds = sum(run.times.get(key, 0.0) for key in keys)
        cell = self.baseline(run.cell) if run.role == "control" else run.cell
        for loop in run.loops:
            if loop.truncated:
                factor = self._over_flat(cell, loop, pooled)
                seconds += sum(loop.overlap.get(key, 0.0) for key in keys) * (factor - 1)
        return float(seconds)

    def seconds(
        self, cell: Cell, keys: Keys = (), role: Role = "timed", pooled: bool = True
    ) -> dict[int, float]:
        """Each round's time for a full run, measured or estimated. Only timed runs are ever pooled."""
        keys, pooled = keys or self.judged, pooled and role == "timed"
        asked = cell, keys, role, pooled
        if asked not in self._seconds:
            runs = [run for run in self.runs(cell, role) if any(key in run.times for key in keys)]
            values = {run.round: self._projected(run, keys, pooled) for run in runs}
            correction = self._pooling(cell, keys, list(values.values())) if pooled else 1.0
            self._seconds[asked] = {number: value * correction for number, value in values.items()}
        return self._seconds[asked]

    def separate_seconds(self, cell: Cell) -> dict[int, float]:
        """Timed and witness runs, each on its own evidence. Pooling is right on average, but it spreads a
        thread that was held up in one round over all rounds, so that none looks undisturbed."""
        return {**self.seconds(cell, role="witness"), **self.seconds(cell, pooled=False)}

    def _pooling(self, cell: Cell, keys: Keys, values: list[float]) -> float:
        """Rounds sample different iterations, and a rare dear one shows in few of them. So the mean
        is right for the spread that sampling explains, and the median for the rest, which is noise."""
        sampling = self.sampling_spread(cell, keys)
        if len(values) < 3 or not sampling or self.sweep.estimator == "median":
            return 1.0
        explained = min(1.0, (sampling / max(stats.deviation(stats.logs(values)), 1e-9)) ** 2)
        return 1 + explained * (fmean(values) / median(values) - 1)

    def share_of(self, run: Run, loop: Loop, keys: Keys) -> float:
        """The share of the regions' time that the loop takes."""
        whole = sum(run.times.get(key, 0.0) for key in keys)
        return min(sum(loop.overlap.get(key, 0.0) for key in keys) / whole, 1.0) if whole else 0.0

    def sampling_spread(self, cell: Cell, keys: Keys = ()) -> float:
        """The relative standard deviation that its sample gives one run's estimate."""
        runs, keys = self.runs(cell), keys or self.judged
        total = sum(loop.variance * self.share_of(run, loop, keys) ** 2 for run in runs for loop in run.loops)
        return math.sqrt(total / len(runs)) if runs else 0.0

    def doubt(self, cell: Cell, keys: Keys = ()) -> float:
        """The relative standard deviation that more runs would not shrink."""
        run, keys = self.runs(cell)[0], keys or self.judged
        parts = []
        for loop in run.loops:
            if loop.truncated:
                modelled = self.step_model(cell, loop.id).doubt if loop.kind == "step" else 0.0
                parts.append(math.hypot(TRUNCATION_DOUBT, modelled) * self.share_of(run, loop, keys))
        shortest = self.runs(cell)[-1]
        for loop in shortest.loops:
            if loop.kind == "step" and (ratios := self._as_those_that_ran_further(cell, loop)):
                scatter = stats.deviation(stats.logs(ratios)) / math.sqrt(len(ratios))
                parts.append(scatter * self.share_of(shortest, loop, keys))
        return math.hypot(SLOW_DRIFT, *parts)

    def time(self, cell: Cell, keys: Keys = (), role: Role = "timed") -> Figure:
        values = list(self.seconds(cell, keys, role).values())
        spread, doubt = (
            (self.sampling_spread(cell, keys), self.doubt(cell, keys)) if role == "timed" else (0, 0)
        )
        return stats.around(
            median(values), math.hypot(stats.margin(stats.logs(values), spread=spread), 2 * doubt)
        )

    def has_ratio(self, cell: Cell, keys: Keys = ()) -> bool:
        return bool(
            self.sweep.counted and self.seconds(cell, keys) and self.seconds(self.baseline(cell), keys)
        )

    def growth(self, cell: Cell) -> float:
        return cell.workers / self.baseline(cell).workers

    def ideal(self, cell: Cell) -> float:
        """How many times faster than its baseline the cell would be with perfect scaling."""
        return 1.0 if self.sweep.scaling == "weak" else self.growth(cell)

    def efficiency(self, cell: Cell, keys: Keys = (), role: Role = "timed") -> Figure:
        if self.is_baseline(cell):
            return Figure(1.0)
        base = self.baseline(cell)
        doubt = math.sqrt(2) * max(self.doubt(cell, keys), self.doubt(base, keys)) if role == "timed" else 0.0
        speedup = stats.ratio(self.seconds(base, keys, role), self.seconds(cell, keys, role), doubt=doubt)
        return speedup.scaled(1 / self.ideal(cell))

    def speedup(self, cell: Cell, keys: Keys = ()) -> Figure:
        return self.efficiency(cell, keys).scaled(self.growth(cell))

    def quiet_efficiency(self, cell: Cell) -> float:
        """From the runs that were disturbed least, erring low."""
        base, parallel = (list(self.separate_seconds(each).values()) for each in (self.baseline(cell), cell))
        return min(base) / stats.quiet(parallel) / self.ideal(cell)

    def controlled_efficiency(self, cell: Cell, confidence: float = CONFIDENCE) -> Figure | None:
        """Against copies of the baseline that ran side by side, and so met the same machine."""
        copies, shared = self.seconds(cell, role="control"), self.seconds(cell, role="witness")
        rounds = copies.keys() & shared.keys()
        if not rounds:
            return None
        ratios = [copies[number] / max(shared[number], stats.SHORTEST) for number in rounds]
        return stats.around(median(ratios), stats.margin(stats.logs(ratios), confidence)).scaled(
            1 / self.ideal(cell)
        )

    def replays(self, cell: Cell, keys: Keys = ()) -> list[tuple[float, float]]:
        key = "+".join(keys or self.judged)
        return [run.structure[key] for run in self.runs(cell, "structure") if key in run.structure]

    def structural_efficiency(
        self, cell: Cell, keys: Keys = (), confidence: float = CONFIDENCE
    ) -> Figure | None:
        if self.is_baseline(cell):
            return Figure(1.0)
        if not (replays := self.replays(cell, keys)):
            return None
        values, ceilings = zip(*replays, strict=True)
        width = math.exp(math.hypot(stats.margin(stats.logs(values), confidence), REPLAY_DOUBT))
        # Where the baseline is several ranks, it has lost some efficiency of its own.
        own = self.replays(self.baseline(cell), keys)
        scale = 1 / median(value for value, _ in own) if own else 1.0
        figure = Figure(median(values), median(values) / width, min(median(ceilings) * width, 1.0))
        return figure.scaled(scale)

    def error(self, cell: Cell, keys: Keys = (), confidence: float = CONFIDENCE) -> Figure | None:
        estimated, full = self.seconds(cell, keys), self.seconds(cell, keys, "full")
        if not self.is_estimated(cell):
            return None if self.sweep.foreign else Figure(0.0)
        if not full or not estimated:
            return None
        ratio = stats.ratio(estimated, {-1 - number: value for number, value in full.items()}, confidence)
        ends = abs(ratio.low - 1), abs(ratio.high - 1)
        return Figure(abs(ratio - 1), 0.0 if ratio.low <= 1 <= ratio.high else min(ends), max(ends))

    def saving(self, cell: Cell, keys: Keys = (PROGRAM,)) -> Figure:
        if not self.is_estimated(cell):
            return Figure(0.0)
        spent = fmean(
            sum((run.observed or run.times).get(key, 0.0) for key in keys) for run in self.runs(cell)
        )
        whole = self.time(cell, keys, "full" if self.seconds(cell, keys, "full") else "timed")
        return Figure(
            *(1 - spent / max(seconds, stats.SHORTEST) for seconds in (whole, whole.low, whole.high))
        )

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
