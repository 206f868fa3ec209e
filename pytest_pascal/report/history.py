"""Each test's figures over many records, and the commits at which they changed."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.matching import predicted_cells, same_hardware
from pytest_pascal.checks.memory import NOTABLE_RISE, peak_memory
from pytest_pascal.checks.tolerances import Tolerances
from pytest_pascal.model import Record, Sweep, largest
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.stats import SHORTEST, Figure

STRUCTURAL, MEASURED, TIME = "structural efficiency (an upper bound)", "efficiency", "time"
PREDICTED, MEMORY = "upper bound at", "peak memory"  # the first is followed by its count
SMALLEST_NOISE = 0.004


@dataclass(frozen=True)
class Change:
    position: int  # of the first record after it
    before: float
    after: float


@dataclass
class Series:
    test: str
    where: str
    metric: str
    records: list[Record] = field(default_factory=list)
    values: list[Figure] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)


def segment_ends(signal: NDArray[np.float64], penalty: float) -> list[int]:
    """The cut with the least squared error plus `penalty` for each segment (PELT; Killick et al. 2012)."""
    least, last_start, starts = [0.0], [0], [0]
    for end in range(1, len(signal) + 1):
        costs = {
            start: least[start] + (float(signal[start:end].var()) * (end - start) + penalty)
            for start in starts
        }
        last_start.append(min(costs, key=costs.__getitem__))
        least.append(costs[last_start[end]])
        starts = [*(start for start, cost in costs.items() if cost <= least[end] + penalty), end]
    ends = [len(signal)]
    while last_start[ends[0]]:
        ends.insert(0, last_start[ends[0]])
    return ends


def change_points(values: list[float], smallest: float) -> list[Change]:
    """By PELT. A slow drift is cut into steps, which are reported once they add up to `smallest`."""
    if len(values) < 3:
        return []
    signal = np.array(values)
    steps = np.diff(signal)
    noise = max(1.48 * float(np.quantile(np.abs(steps), 0.5, method="lower")) / np.sqrt(2), SMALLEST_NOISE)
    # A lone odd record is no change. The newest counts, since it may be the first of one.
    signal[1:-1] = np.median(sliding_window_view(signal, 3), axis=1)
    ends = segment_ends(signal, 4 * noise**2 * np.log(len(values)))
    changes, level = [], float(np.median(signal[: ends[0]]))
    for start, end in itertools.pairwise(ends):
        now = float(np.median(signal[start:end]))
        if abs(now - level) >= max(smallest, 3 * noise):
            changes.append(Change(start, level, now))
            level = now
    return changes


def _figures(sweep: Sweep, latest: Sweep, where: str) -> dict[str, Figure | None]:
    """By metric, at the cell that `where` describes."""
    estimates, figures = Estimates(sweep), {}
    for cell in estimates.cells:
        if sweep.describe(cell) == where and estimates.has_ratio(cell):
            figures[STRUCTURAL] = estimates.structural_efficiency(cell)
            if same_hardware(sweep, latest):
                figures |= {MEASURED: estimates.efficiency(cell), TIME: estimates.time(cell)}
            for far in (far for far in predicted_cells(sweep) if far.input == cell.input):
                figures[f"{PREDICTED} {sweep.describe(far).partition(', ')[0]}"] = (
                    estimates.structural_efficiency(far)
                )
            figures[MEMORY] = peak_memory(estimates, cell)
    return figures


def _changes(series: Series, tolerances: Tolerances) -> list[Change]:
    """Efficiencies change by differences, and the rest by ratios, as when two commits are compared."""
    if series.metric in (STRUCTURAL, MEASURED):
        return change_points([float(value) for value in series.values], tolerances.efficiency)
    smallest = {
        TIME: tolerances.time,
        MEMORY: NOTABLE_RISE if tolerances.memory is None else tolerances.memory,
    }
    logs = np.log(np.maximum(series.values, SHORTEST)).tolist()
    changes = change_points(logs, smallest.get(series.metric, tolerances.predicted_bound))
    return [Change(change.position, np.exp(change.before), np.exp(change.after)) for change in changes]


def find_series(records: list[Record], settings: Settings) -> list[Series]:
    """At each test's largest count and last input. Measured figures are of the latest hardware alone."""
    found = []
    for name, latest in {
        sweep.name: sweep for record in records for sweep in record.sweeps if sweep.runs
    }.items():
        cell = largest(latest.cells)
        assert cell
        where = latest.describe(cell)
        series = {metric: Series(name, where, metric) for metric in (STRUCTURAL, MEASURED, TIME)}
        namesakes = [(record, sweep) for record in records for sweep in record.sweeps if sweep.name == name]
        for record, sweep in namesakes:
            for metric, figure in _figures(sweep, latest, where).items():
                if figure is not None:
                    own = series.setdefault(metric, Series(name, where, metric))
                    own.records.append(record)
                    own.values.append(figure)
        for each in series.values():
            each.changes = _changes(each, Tolerances.of(settings))
        found += [each for each in series.values() if each.values]
    return found
