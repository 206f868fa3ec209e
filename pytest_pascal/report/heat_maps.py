"""The charts that have a cell for each count and input."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Keys
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.report import diagrams
from pytest_pascal.report.charts import Chart, count_name, input_names, interval, rounded
from pytest_pascal.stats import Figure

TITLES = {
    "time": "Time",
    "efficiency": "Efficiency",
    "scalability": "Scalability",
    "strong": "Strong scalability",
    "weak": "Weak scalability",
}
SCALES = {"time": "time", "efficiency": "share"}


def heat(
    estimates: Estimates,
    title: str,
    reading: str,
    scale: str,
    values: Sequence[Sequence[float | None]],
    estimated: bool = True,
) -> Chart:
    """`scale`: time, share (0 to 1), change (either side of 0) or error."""
    sweep = estimates.sweep
    rows = [
        diagrams.count_label(estimates, *count) if sweep.counted else "all"
        for count in diagrams.counts(estimates)
    ]
    return {
        "kind": "heat",
        "title": title,
        "reading": reading,
        "scale": scale,
        "rows": rows,
        "rowName": count_name(estimates),
        "columns": input_names(estimates),
        "values": [[rounded(value) for value in row] for row in values],
        "ranges": [[None if None in interval(v) else interval(v) for v in row] for row in values],
        "marks": [
            [
                ("†" if estimated and estimates.is_estimated(cell) else "")
                + ("*" if cell.workers in sweep.unjudged or cell.workers in sweep.crowded else "")
                for cell in row
            ]
            for row in diagrams.grid(estimates)
        ],
    }


def heat_of(
    estimates: Estimates,
    title: str,
    reading: str,
    scale: str,
    figure: Callable[[Cell], Figure | None],
    estimated: bool = True,
) -> Chart:
    values = [
        [figure(cell) if estimates.has_ratio(cell) else None for cell in row]
        for row in diagrams.grid(estimates)
    ]
    return heat(estimates, title, reading, scale, values, estimated)


def region_maps(estimates: Estimates, keys: Keys) -> list[Chart]:
    matrices = diagrams.diagrams(estimates, keys, intervals=True)
    names = [*diagrams.telling(estimates), "time"]
    return [
        heat(estimates, TITLES[name], diagrams.HOW_TO_READ[name], SCALES.get(name, "change"), matrices[name])
        for name in names
    ]


def efficiency_map(estimates: Estimates, title: str) -> Chart:
    return heat_of(estimates, title, diagrams.HOW_TO_READ["efficiency"], "share", estimates.efficiency)


def verification(estimates: Estimates, suffix: str = "", full: Estimates | None = None) -> list[Chart]:
    """`full`: a sweep at rate 1 to measure the error against, where this one has no full runs."""

    def error(cell: Cell) -> Figure | None:
        if estimates.runs(cell, RunKind.FULL) or not full or not full.seconds(cell):
            return estimates.error(cell)
        return Figure(abs(estimates.time(cell) / full.time(cell) - 1))

    charts = [
        heat_of(
            estimates,
            f"Estimation error{suffix}",
            "How far the estimated time is from the full runs'.",
            "error",
            error,
            estimated=False,
        )
    ]
    if not estimates.sweep.foreign:
        charts.append(
            heat_of(
                estimates,
                f"Time saved{suffix}",
                "The share of a full run that was not spent.",
                "share",
                estimates.saving,
                estimated=False,
            )
        )
    return [*charts, efficiency_map(estimates, f"Estimated efficiency{suffix}")]


def full_efficiency(estimates: Estimates) -> Chart:
    def of_full_runs(cell: Cell) -> Figure | None:
        both = estimates.runs(cell, RunKind.FULL) and estimates.runs(estimates.baseline(cell), RunKind.FULL)
        return estimates.efficiency(cell, kind=RunKind.FULL) if both else None

    return heat_of(
        estimates,
        "Efficiency of the full runs",
        "The estimated efficiency beside it should match.",
        "share",
        of_full_runs,
        estimated=False,
    )
