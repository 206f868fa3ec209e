"""Each test's figures over many records, and the commits at which they changed."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pytest_pascal.model import Record
from pytest_pascal.report.summary import duration
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.stats import SHORTEST, Figure
from pytest_pascal.store.outline import Outline
from pytest_pascal.store.records import label
from pytest_pascal.store.trend import EFFICIENCY, STRUCTURAL, TIME, Entry
from pytest_pascal.verdicts.comparison import Tolerances
from pytest_pascal.verdicts.memory import NOTABLE_RISE, shown_size

SMALLEST_NOISE = 0.004
ASSUMED_NOISE = 0.05  # between the records of two days, where there are too few to tell
MAD_TO_DEVIATION = 1.48
CLEAR = 3  # standard deviations
SHARES = (STRUCTURAL, EFFICIENCY)  # the other metrics change by factors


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
    elsewhere: int = 0  # records that were left out, being of another CPU model

    def is_confirmed(self, change: Change) -> bool:
        return change.position < len(self.values) - 1


def segment_ends(signal: NDArray[np.float64], penalty: float) -> list[int]:
    """Gives the cut with the least squared error plus `penalty` for each segment (PELT; Killick et al.
    2012)."""
    centred = signal - signal.mean()
    sums, squares = (np.concatenate(([0.0], np.cumsum(each))) for each in (centred, centred**2))
    least, last_start, starts = np.zeros(len(signal) + 1), [0], np.array([0])
    for end in range(1, len(signal) + 1):
        errors = squares[end] - squares[starts] - (sums[end] - sums[starts]) ** 2 / (end - starts)
        costs = least[starts] + errors
        best = costs.argmin()
        least[end] = costs[best] + penalty
        last_start.append(int(starts[best]))
        starts = np.append(starts[costs <= least[end]], end)
    ends = [len(signal)]
    while last_start[ends[0]]:
        ends.insert(0, last_start[ends[0]])
    return ends


def _noise(signal: NDArray[np.float64]) -> float:
    """Estimates the noise from the steps between neighbours.

    The last is left out, so that it cannot excuse itself."""
    steps = np.abs(np.diff(signal[:-1]))
    if not len(steps):
        return ASSUMED_NOISE
    seen = MAD_TO_DEVIATION * float(np.quantile(steps, 0.5, method="lower")) / math.sqrt(2)
    return max(seen, SMALLEST_NOISE, ASSUMED_NOISE / len(steps) ** 2 * (len(steps) < 4))


def change_points(values: Sequence[float], smallest: float) -> list[Change]:
    """Finds the change points by PELT. A slow drift is cut into steps, which are reported once they add up to
    `smallest`."""
    if len(values) < 2:
        return []
    signal = np.array(values, dtype=float)
    noise = _noise(signal)
    if len(signal) > 2:  # a lone odd record is no change. The newest counts: it may be the first of one
        signal[1:-1] = np.median(sliding_window_view(signal, 3), axis=1)
    ends = segment_ends(signal, 4 * noise**2 * math.log(len(values)))
    if ends[-2:-1] != [len(signal) - 1]:  # alone, the newest may weigh too little to be cut off
        ends.insert(-1, len(signal) - 1)
    changes, level = [], float(np.median(signal[: ends[0]]))
    for start, end in itertools.pairwise(ends):
        now = float(np.median(signal[start:end]))
        if abs(now - level) >= max(smallest, CLEAR * noise):
            changes.append(Change(start, level, now))
            level = now
    return changes


def _changes(series: Series, tolerances: Tolerances) -> list[Change]:
    if series.metric in SHARES:
        return change_points(series.values, tolerances.efficiency)
    memory = NOTABLE_RISE if tolerances.memory is None else tolerances.memory
    smallest = math.log1p(tolerances.time if series.metric == TIME else memory)
    logs = change_points(np.log(np.maximum(series.values, SHORTEST)).tolist(), smallest)
    return [Change(change.position, math.exp(change.before), math.exp(change.after)) for change in logs]


def _series_of(name: str, past: list[tuple[Record, Entry]]) -> list[Series]:
    latest = past[-1][1]
    found = {(point.where, point.metric): Series(name, point.where, point.metric) for point in latest.points}
    for record, entry in past:
        alike = (entry.hardware.cpu, entry.hardware.architecture) == (
            latest.hardware.cpu,
            latest.hardware.architecture,
        )
        for point in entry.points:
            if not (series := found.get((point.where, point.metric))):
                continue
            if alike or point.metric not in (EFFICIENCY, TIME):
                series.records.append(record)
                series.values.append(point.figure)
            else:
                series.elsewhere += 1
    return list(found.values())


def find_series(outlines: Sequence[Outline], settings: Settings, test: str = "") -> list[Series]:
    """Of the tests with `test` in their id, wherever their latest record has a figure. Measured figures are
    of the latest hardware alone. `outlines`: oldest first."""
    tests: dict[str, list[tuple[Record, Entry]]] = defaultdict(list)
    for outline in outlines:
        for entry in outline.entries:
            if test in entry.name and entry.points:
                tests[entry.name].append((outline.record, entry))
    found = [series for name, past in tests.items() for series in _series_of(name, past)]
    for series in found:
        series.changes = _changes(series, Tolerances.of(settings))
    return found


def leading(series: Sequence[Series]) -> list[Series]:
    """Of one test's: each metric at the most workers of the last input, and wherever else it changed."""
    last = {each.metric: each for each in series}
    return [each for each in series if each is last[each.metric] or each.changes]


def shown_value(metric: str, value: float) -> str:
    return f"{value:.3f}" if metric in SHARES else duration(value) if metric == TIME else shown_size(value)


def change_text(series: Series, change: Change) -> str:
    before, after = (shown_value(series.metric, value) for value in (change.before, change.after))
    text = f"{label(series.records[change.position])}: {series.metric} went from {before} to {after}"
    return text + (" (no later record confirms it yet)" if not series.is_confirmed(change) else "")
