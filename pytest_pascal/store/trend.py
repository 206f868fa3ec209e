"""The few figures of a test that history follows. They are worked out when a record is saved, since
extrapolating the runs of thousands of tests again would take minutes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from msgspec import Struct, field, structs

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell, Hardware, Run, Sweep
from pytest_pascal.model.runs import ReplayRun
from pytest_pascal.stats import SHORTEST, Figure
from pytest_pascal.verdicts.memory import peak_memory, peak_so_far

STRUCTURAL, EFFICIENCY, TIME = "structural efficiency (an upper bound)", "efficiency", "time"
# A run that is cut short may take less, so the two are never mixed.
MEMORY, MEMORY_SO_FAR = "peak memory", "peak memory of short runs"
MOST_INPUTS = 3  # the last ones, which are usually the largest
GIGABYTE = 1e9  # brings memory to the scale of the times, whose digits it would hide


class Point(Struct, frozen=True, array_like=True, gc=False):
    where: str  # its count and input, in words
    metric: str
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def figure(self) -> Figure:
        return Figure(self.value, self.low, self.high, rough=self.low is None)


class Trend(Struct, frozen=True):
    checksum: float  # of the runs that it was made from, which someone may have edited since
    points: Sequence[Point]


class StoredSweep(Sweep, frozen=True):
    trend: Trend | None = None


class RunFigures(Struct, frozen=True, gc=False):
    """What the checksum covers of a stored run."""

    times: Mapping[str, float]
    bounds: Mapping[str, tuple[float, float]] = field(name="structure", default_factory=dict)
    memory: int = 0


class Entry(Struct, frozen=True):
    """One test in one record, as history has it."""

    name: str
    rate: str
    hardware: Hardware
    points: Sequence[Point]


def _bounds(run: Run | RunFigures) -> list[float]:
    return [bound for bound, _ in run.bounds.values()] if isinstance(run, (ReplayRun, RunFigures)) else []


def checksum(runs: Iterable[Run | RunFigures]) -> float:
    return math.fsum(
        number * math.fsum((run.memory / GIGABYTE, *run.times.values(), *_bounds(run)))
        for number, run in enumerate(runs, 1)
    )


def _measured(estimates: Estimates, cell: Cell, intervals: bool) -> Iterator[tuple[str, float]]:
    parallel = estimates.has_ratio(cell) and not estimates.is_baseline(cell)
    if intervals or not estimates.by_medians:
        yield from [(EFFICIENCY, estimates.efficiency(cell))] if parallel else []
        yield TIME, estimates.time(cell)
        return
    seconds = median(estimates.seconds(cell).values())
    if parallel:
        base = median(estimates.seconds(estimates.baseline(cell)).values())
        yield EFFICIENCY, max(base, SHORTEST) / max(seconds, SHORTEST) / estimates.ideal(cell)
    yield TIME, seconds


def points_of(sweep: Sweep, intervals: bool = True) -> list[Point]:
    """Gives the figures at every parallel count of the last inputs. Intervals take most of the time."""
    estimates, points = Estimates(sweep), []
    inputs = sorted({cell.input for cell in estimates.cells})[-MOST_INPUTS:]
    replayed = {run.cell for run in sweep.replay_runs if run.bounds}
    serial = all(map(estimates.is_baseline, estimates.cells))
    for cell in sorted({*estimates.cells, *replayed}, key=lambda cell: (cell.input, cell.workers, cell)):
        if cell.input not in inputs or (estimates.is_baseline(cell) and not serial):
            continue
        bound = estimates.structural_efficiency(cell) if cell in replayed else None
        figures: list[tuple[str, float]] = [] if bound is None else [(STRUCTURAL, bound)]
        figures += _measured(estimates, cell, intervals) if estimates.seconds(cell) else []
        if peak := peak_memory(estimates, cell):
            figures.append((MEMORY, peak))
        elif peak := peak_so_far(estimates, cell):
            figures.append((MEMORY_SO_FAR, peak))
        for metric, value in figures:
            ends = (value.low, value.high) if isinstance(value, Figure) and not value.rough else ()
            if all(map(math.isfinite, (value, *ends))):
                points.append(Point(sweep.describe(cell), metric, float(value), *ends))
    return points


def entry_of(sweep: Sweep, intervals: bool = True) -> Entry:
    return Entry(sweep.name, sweep.rate, sweep.hardware, points_of(sweep, intervals))


def with_trend(sweep: Sweep) -> StoredSweep:
    return StoredSweep(**structs.asdict(sweep), trend=Trend(checksum(sweep.runs), points_of(sweep)))
