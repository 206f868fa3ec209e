"""Each test's figures over many records, and the commits at which they changed."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.matching import same_hardware
from pytest_pascal.checks.regression import TIME_TOLERANCES
from pytest_pascal.model import Record, largest
from pytest_pascal.stats import Figure

STRUCTURAL, MEASURED, TIME = "structural efficiency (an upper bound)", "efficiency", "time"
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


def find_series(records: list[Record], tolerance: float) -> list[Series]:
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
            estimates = Estimates(sweep)
            for own in (
                own for own in estimates.cells if sweep.describe(own) == where and estimates.has_ratio(own)
            ):
                figures = {STRUCTURAL: estimates.structural_efficiency(own)}
                if same_hardware(sweep, latest):
                    figures |= {MEASURED: estimates.efficiency(own), TIME: estimates.time(own)}
                for metric, figure in figures.items():
                    if figure is not None:
                        series[metric].records.append(record)
                        series[metric].values.append(figure)
        for each in series.values():
            if each.metric == TIME:
                logs = change_points(
                    np.log(np.maximum(each.values, 1e-9)).tolist(), TIME_TOLERANCES * tolerance
                )
                each.changes = [
                    Change(change.position, np.exp(change.before), np.exp(change.after)) for change in logs
                ]
            else:
                each.changes = change_points([float(value) for value in each.values], tolerance)
        found += [each for each in series.values() if each.values]
    return found
