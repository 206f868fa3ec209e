"""A sweep's runs as samples: one value of a metric for each round, with cut runs extrapolated."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median
from typing import Literal, NamedTuple, overload

from pytest_pascal import stats
from pytest_pascal.analysis.ratios import ONE_RUN, Sample, Samples
from pytest_pascal.model import (
    FIRST_EXTRA_ROUND,
    FIRST_LATE_ROUND,
    Cell,
    Loop,
    LoopKind,
    Run,
    RunKind,
    Sweep,
    region_ids,
)
from pytest_pascal.model.runs import ProfileRun, ReplayRun
from pytest_pascal.shorten.kinds import Extrapolator, extrapolator_for, method_of
from pytest_pascal.stats import Estimate

SLOW_DRIFT = 0.01  # what runs close in time cannot show of the machine
REPLAY_SPREAD = 0.03  # of one replay's bound, within which the machine's speed cancels

ON_REPLAYS = ("min_structural_efficiency", "min_predicted_efficiency")  # the thresholds that replays judge

Keys = tuple[str, ...]
ByRound = dict[int, float]


class Metric(NamedTuple):
    of: Callable[[Evidence, Run, Keys], float | None]
    usual_spread: float = ONE_RUN


def _bound(evidence: Evidence, run: Run, keys: Keys, which: int) -> float | None:
    """Gives a run's bound, with the serial time that it was ended before."""
    if not isinstance(run, ReplayRun) or not (bound := run.bounds.get("+".join(keys))):
        return None
    serial = sum(loop.serial.get(key, 0.0) for loop in run.loops for key in keys)
    share = min(serial / max(sum(run.times.get(key, 0.0) for key in keys), stats.SHORTEST), 1.0)
    if serial and (alone := evidence.values(TIME, evidence.baseline(run.cell), keys=keys)):
        # Under weak scaling, the input is as much larger than the baseline's as its count is.
        workers = min(cell.workers for cell in evidence.sweep.asked if cell.input == run.cell.input)
        share = min(serial / median(alone.values()) / workers, 1.0)
    return 1 / ((1 - share) / bound[which] + share * run.cell.workers) if share else bound[which]


def _time_on_many_cores(evidence: Evidence, run: Run, keys: Keys) -> float | None:
    """Divides the work by the count and the bound. The oldest records know only the baseline's work."""
    assert isinstance(run, ReplayRun)
    alone = evidence.values(TIME, evidence.baseline(run.cell)).values()
    work, bound = run.replay.work if run.replay else median(alone or [0]), _bound(evidence, run, keys, 0)
    return work / run.cell.workers / bound if work and bound else None


TIME = Metric(lambda evidence, run, keys: evidence.projected(run, keys))
ENERGY = Metric(lambda _, run, __: run.energy)
PREDICTED_TIME = Metric(_time_on_many_cores)
BOUND = Metric(lambda evidence, run, keys: _bound(evidence, run, keys, 0), REPLAY_SPREAD)
CEILING = Metric(lambda evidence, run, keys: _bound(evidence, run, keys, 1), REPLAY_SPREAD)


class Evidence:
    """`keys` name the regions to add up; none means the judged one. Without `level`, a found loop's later
    steps cost what those of its window did, whatever the survey saw."""

    def __init__(self, sweep: Sweep, region: str | None = None, level: bool = True) -> None:
        self.sweep, self._level = sweep, level
        self._runs: dict[tuple[Cell, RunKind], list[Run]] = defaultdict(list)
        self._late: dict[Cell, list[Run]] = defaultdict(list)  # timed runs that only copies are set against
        first_late = FIRST_EXTRA_ROUND if sweep.by_medians else FIRST_LATE_ROUND
        for run in sweep.runs:
            is_late = run.kind is RunKind.TIMED and run.round >= first_late
            (self._late[run.cell] if is_late else self._runs[run.cell, run.kind]).append(run)
        self.cells = [cell for cell in sweep.cells if self.runs(cell)]
        self.ids = region_ids(list(sweep.regions))
        self.judged = sweep.keys(region or sweep.judged_region)
        self._extrapolators: dict[tuple[Cell, int, LoopKind], Extrapolator] = {}
        self._values: dict[tuple[Metric, Cell, RunKind, Keys], ByRound] = {}
        self._pooled: dict[tuple[Cell, Keys], ByRound] = {}

    @overload
    def runs(self, cell: Cell, kind: Literal[RunKind.REPLAY]) -> Sequence[ReplayRun]: ...
    @overload
    def runs(self, cell: Cell, kind: Literal[RunKind.PROFILE]) -> Sequence[ProfileRun]: ...
    @overload
    def runs(self, cell: Cell, kind: RunKind = ...) -> Sequence[Run]: ...
    def runs(self, cell: Cell, kind: RunKind = RunKind.TIMED) -> Sequence[Run]:
        return self._runs.get((cell, kind), ())

    def traced_runs(self, cell: Cell) -> Sequence[Run]:
        """Gives the timed runs with hooks. Where those cost too much, it is the one that found that out."""
        superseded = (*self.runs(cell, RunKind.SURVEY), *self.runs(cell, RunKind.CALIBRATION))
        return [run for run in self.runs(cell) if run.hooks] or [run for run in superseded if run.hooks][-1:]

    def baseline(self, cell: Cell) -> Cell:
        return self.sweep.baseline(cell)

    def is_baseline(self, cell: Cell) -> bool:
        return cell == self.baseline(cell)

    def is_estimated(self, cell: Cell) -> bool:
        return any(run.truncated for run in self.runs(cell))

    def loops(self, cell: Cell, like: Loop, kind: RunKind = RunKind.TIMED) -> list[Loop]:
        runs = self.runs(cell, kind)
        return [loop for run in runs for loop in run.loops if (loop.id, loop.kind) == (like.id, like.kind)]

    def extrapolator(self, cell: Cell, loop: Loop) -> Extrapolator:
        key = cell, loop.id, loop.kind
        if key not in self._extrapolators:
            self._extrapolators[key] = extrapolator_for(self.sweep, cell, loop, self.runs(cell))
        return self._extrapolators[key]

    def projected(self, run: Run, keys: Keys, pooled: bool = False) -> float | None:
        """Gives the regions' time in a full run."""
        if not any(key in run.times for key in keys):
            return None
        seconds = sum(run.times.get(key, 0.0) for key in keys)
        cell = self.baseline(run.cell) if run.kind.traits.copies else run.cell
        for loop in run.loops:
            if loop.truncated:
                factor = self.extrapolator(cell, loop).factor(loop, pooled) / (
                    1 if self._level else loop.level
                )
                seconds += sum(loop.overlap.get(key, 0.0) for key in keys) * (factor - 1)
        return float(seconds)

    def values(self, metric: Metric, cell: Cell, kind: RunKind = RunKind.TIMED, keys: Keys = ()) -> ByRound:
        """Gives each run's value on its own evidence, so that they are independent samples."""
        keys = keys or self.judged
        if (asked := (metric, cell, kind, keys)) not in self._values:
            found = ((run.round, metric.of(self, run, keys)) for run in self._having(cell, kind, keys))
            self._values[asked] = {number: value for number, value in found if value is not None}
        return self._values[asked]

    def estimate(
        self, metric: Metric, cell: Cell, kind: RunKind = RunKind.TIMED, keys: Keys = ()
    ) -> Estimate:
        return stats.estimate(self.values(metric, cell, kind, keys).values(), metric.usual_spread)

    def samples(self, metric: Metric, cell: Cell, kind: RunKind = RunKind.TIMED, keys: Keys = ()) -> Samples:
        """Gives the values with their runs."""
        values, runs = self.values(metric, cell, kind, keys), self._having(cell, kind, keys or self.judged)
        return {run.round: Sample(run, values[run.round]) for run in runs if run.round in values}

    def with_whole_rounds(self, cell: Cell, keys: Keys = ()) -> Samples:
        """Adds to a cell's times those of its surveys, which are numbered below zero."""
        timed = self.samples(TIME, cell, keys=keys)
        if not self.sweep.counts_surveys or self.sweep.steps_only:
            return timed
        alike = {(sample.run.by_turns, sample.run.hooks) for sample in timed.values() if sample.run.truncated}
        surveys = self.samples(TIME, cell, RunKind.SURVEY, keys).items()
        whole = {-1 - n: each for n, each in surveys if (each.run.by_turns, each.run.hooks) in alike}
        return {**whole, **timed}

    def with_late_times(self, cell: Cell) -> Samples:
        late = ((run, self.projected(run, self.judged)) for run in self._late.get(cell, ()))
        return {**self.samples(TIME, cell), **{run.round: Sample(run, time) for run, time in late if time}}

    def is_unresolved(self, cell: Cell) -> bool:
        """Says whether its bound is only that of its busiest thread, which can fail a test but pass none."""
        replays = [run.replay for run in self.runs(cell, RunKind.REPLAY) if run.replay]
        return bool(replays) and all(replay.unresolved for replay in replays)

    def _bound_has_decided(self, cell: Cell) -> bool:
        verdicts = (each for each in self.sweep.verdicts if each.cell == cell)
        return any(each.outcome == "fail" or each.check in ON_REPLAYS for each in verdicts)

    def _having(self, cell: Cell, kind: RunKind, keys: Keys) -> Sequence[Run]:
        """Lists the runs that timed these regions. Only runs with hooks know OpenMP's regions."""
        runs = self.runs(cell, kind)
        if kind is RunKind.REPLAY and not self.is_unresolved(cell):
            runs = [run for run in self.runs(cell, kind) if not (run.replay and run.replay.unresolved)]
        if kind is RunKind.REPLAY and self._bound_has_decided(cell):
            return [run for run in runs if run.round < FIRST_LATE_ROUND] or runs
        lacking = kind is RunKind.TIMED and not any(key in run.times for run in runs for key in keys)
        return self.traced_runs(cell) if lacking else runs

    def seconds(self, cell: Cell, keys: Keys = (), kind: RunKind = RunKind.TIMED) -> ByRound:
        """Gives each round's time as it is reported.

        Timed runs are pooled, which is right on average, but spreads a thread that was held up in one round
        over all of them. So decisions rest on `values`."""
        keys = keys or self.judged
        if kind is not RunKind.TIMED:
            return self.values(TIME, cell, kind, keys)
        if (cell, keys) not in self._pooled:
            found = ((run.round, self.projected(run, keys, True)) for run in self._having(cell, kind, keys))
            values = {number: value for number, value in found if value is not None}
            correction = self._toward_the_mean(cell, keys, list(values.values()))
            self._pooled[cell, keys] = {number: value * correction for number, value in values.items()}
        return self._pooled[cell, keys]

    def _toward_the_mean(self, cell: Cell, keys: Keys, values: list[float]) -> float:
        """Gives the factor that moves the median towards the mean.

        Rounds sample different iterations, and a rare costly one shows in few of them. So the mean is right
        for the spread that sampling explains, and the median for the rest, which is noise."""
        sampling = self.sampling_spread(cell, keys)
        if len(values) < stats.FEWEST or not sampling or self.sweep.estimator == "median":
            return 1.0
        spread = stats.deviation([math.log(max(value, stats.SHORTEST)) for value in values])
        return 1 + (sampling / max(spread, sampling)) ** 2 * (fmean(values) / median(values) - 1)

    def share_of(self, run: Run, loop: Loop, keys: Keys = ()) -> float:
        """Gives the share of the regions' time that the loop takes."""
        keys = keys or self.judged
        whole = sum(run.times.get(key, 0.0) for key in keys)
        return min(sum(loop.overlap.get(key, 0.0) for key in keys) / whole, 1.0) if whole else 0.0

    def sampling_spread(self, cell: Cell, keys: Keys = ()) -> float:
        """Gives the relative standard deviation that its sample gives one run's estimate."""
        runs = self.runs(cell)
        total = sum(loop.variance * self.share_of(run, loop, keys) ** 2 for run in runs for loop in run.loops)
        return math.sqrt(total / len(runs)) if runs else 0.0

    def systematic_error(self, cell: Cell, keys: Keys = ()) -> float:
        """Gives the relative standard deviation of a cell's time that more runs would not shrink."""
        parts = [
            self.extrapolator(cell, loop).systematic_error() * self.share_of(shortest, loop, keys)
            for shortest in self._cut_runs(cell)[-1:]
            for loop in shortest.loops
            if loop.truncated
        ]
        is_found = any(method_of(loop).by_survey for run in self._cut_runs(cell) for loop in run.loops)
        estimated = len(self._cut_runs(cell)) / len(self.runs(cell)) if is_found else 1.0
        return math.hypot(SLOW_DRIFT, *(estimated * part for part in parts))

    def _cut_runs(self, cell: Cell) -> list[Run]:
        return [run for run in self.runs(cell) if run.truncated]

    def common_error(self, cell: Cell, keys: Keys = ()) -> float:
        """Gives the relative error that a survey gives every count alike."""
        runs = self.runs(cell)[:1]
        cut = [(run, loop) for run in runs for loop in run.loops if loop.truncated]
        cut = [(run, loop) for run, loop in cut if self._level or not method_of(loop).by_survey]
        return math.hypot(
            *(
                self.extrapolator(cell, loop).common_error() * self.share_of(run, loop, keys)
                for run, loop in cut
            )
        )
