"""Charts as plain data, which page/charts.js draws and exports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import Diagnosis
from pytest_pascal.model import Cell, Loop, RunKind
from pytest_pascal.report.history import TIME, Series
from pytest_pascal.report.summary import duration
from pytest_pascal.stats import Figure
from pytest_pascal.store.records import label
from pytest_pascal.trace.timeline import TIMELINE_SPANS

Chart = dict[str, Any]


def rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.5g}")


def input_names(estimates: Estimates) -> list[str]:
    return [text or "(none)" for text in estimates.sweep.inputs]


def count_name(estimates: Estimates) -> str:
    return (
        "cores"
        if not estimates.sweep.mpi
        else "ranks"
        if all(cell.threads == 1 for cell in estimates.cells)
        else "ranks x threads"
    )


def _series(name: str, x: Sequence[object], y: Sequence[float], style: str = "line", **more: object) -> Chart:
    series: Chart = {"name": name, "x": list(x), "y": [rounded(value) for value in y], "style": style, **more}
    figures = [value for value in y if isinstance(value, Figure)]
    if figures and len(figures) == len(y):
        series |= {
            "low": [rounded(value.low) for value in figures],
            "high": [rounded(value.high) for value in figures],
        }
    return series


def _speedup(estimates: Estimates, cell: Cell) -> Figure:
    """Without a bar where there are no repetitions to tell one from."""
    speedup = estimates.speedup(cell)
    return speedup if len(estimates.runs(cell)) > 1 else Figure(speedup)


def speedups(estimates: Estimates) -> Chart | None:
    sweep, series = estimates.sweep, []
    cells = [cell for cell in estimates.cells if estimates.has_ratio(cell)]
    if len({cell.workers for cell in cells}) < 2:
        return None
    replayed = sorted({run.cell for run in sweep.runs if run.bounds}, key=lambda cell: cell.workers)
    gated = {verdict.cell for verdict in sweep.verdicts}
    curves = (
        {"weak scaling": cells}
        if sweep.scaling == "weak"
        else {
            f"input {name}": [cell for cell in cells if cell.input == index]
            for index, name in enumerate(input_names(estimates))
        }
    )
    for colour, (name, own) in enumerate((name, own) for name, own in curves.items() if own):
        series.append(
            _series(
                name,
                [cell.workers for cell in own],
                [_speedup(estimates, cell) for cell in own],
                colour=colour,
            )
        )
        mine = [cell for cell in replayed if cell in own or (cell in gated and cell.input == own[0].input)]
        bounds = {
            cell.workers: bound * estimates.growth(cell)
            for cell in mine
            if (bound := estimates.structural_efficiency(cell))
        }
        if bounds:
            series.append(
                _series(
                    f"{name}: structural upper bound",
                    list(bounds),
                    list(bounds.values()),
                    "bound",
                    colour=colour,
                )
            )
    counts, fewest = (
        sorted({count for each in series for count in each["x"]}),
        min(cell.workers for cell in cells),
    )
    series.append(_series("ideal", counts, [count / fewest for count in counts], "guide"))
    if sweep.limits:
        series.append(
            _series(
                "threshold",
                list(sweep.limits),
                [lowest * count / fewest for count, lowest in sweep.limits.items()],
                "limit",
            )
        )
    reading = "The nearer a curve stays to the ideal line, the better. Bars are 95% intervals."
    return {
        "kind": "lines",
        "title": "Speedup",
        "reading": reading,
        "x": count_name(estimates),
        "y": "speedup",
        "series": series,
        "counts": True,
    }


def iteration_costs(estimates: Estimates) -> list[Chart]:
    """At the baseline of the last input that was verified, or else of the last."""
    bases = [cell for cell in estimates.cells if estimates.is_baseline(cell)]
    cell = max(bases, key=lambda cell: (bool(estimates.runs(cell, RunKind.FULL)), cell.input), default=None)
    charts = []
    for loop in estimates.runs(cell)[0].loops if cell else []:
        assert cell
        kinds: dict[str, list[Loop]] = {
            "full run": estimates.loops(cell, loop, RunKind.FULL)[:1],
            "sampled" if loop.truncated else "measured": [loop],
        }
        series = [
            _series(
                name,
                own.index,
                [cost * 1e3 for cost in own.cost],
                "dots" if own is loop else "guide",
                colour=0,
            )
            for name, loops in kinds.items()
            for own in loops
        ]
        reading = (
            f"At {estimates.sweep.describe(cell)}. The dots are the iterations that ran ({loop.ran} "
            f"of {loop.length}); neighbours are averaged where there are many."
        )
        title = f"Cost of each iteration: loop {loop.id} at {loop.location}"
        charts.append(
            {
                "kind": "lines",
                "title": title,
                "reading": reading,
                "x": "iteration",
                "y": "milliseconds",
                "series": series,
                "xMost": loop.length,
                "wide": True,
            }
        )
    return charts


def diagnosis_charts(diagnosis: Diagnosis) -> list[Chart]:
    breakdown = diagnosis.breakdown
    if not breakdown:
        return []
    shares = [rounded(busy / breakdown.seconds) for busy in breakdown.busy]
    reading = "The share of the time that each one worked and did not wait."
    charts: list[Chart] = [
        {
            "kind": "bars",
            "title": "Efficiency of each thread or rank",
            "reading": reading,
            "labels": breakdown.threads,
            "values": shares,
            "most": 1,
        }
    ]
    if diagnosis.losses:
        reading = "The parts add up to 1 - efficiency. Synchronisation includes communication."
        charts.append(
            {
                "kind": "bars",
                "title": "Lost efficiency",
                "reading": reading,
                "labels": list(diagnosis.losses),
                "values": [round(value, 4) for value in diagnosis.losses.values()],
            }
        )
    if timeline := breakdown.timeline:
        worst = ", ".join(
            f"{duration(start)} to {duration(stop)}" for start, stop, lost in breakdown.worst if lost > 0.015
        )
        reading = "One run; drag to zoom, double-click to return. Blank is idle." + (
            f" Most is lost from {worst}." if worst else ""
        )
        reading += " Only the first part is shown." * (len(timeline.stop) == TIMELINE_SPANS)
        charts.append(
            {
                "kind": "timeline",
                "title": "Timeline",
                "reading": reading,
                "lanes": breakdown.threads,
                "wide": True,
                **msgspec.to_builtins(timeline),
            }
        )
    return charts


def history(series: Series) -> Chart:
    names = [f"{position + 1}. {label(record)}" for position, record in enumerate(series.records)]
    changes = [change.position for change in series.changes]
    lines = [_series(series.metric, names, series.values, colour=0)]
    lines += (
        [
            _series(
                "change point",
                [names[at] for at in changes],
                [float(series.values[at]) for at in changes],
                "change",
            )
        ]
        if changes
        else []
    )
    reading = f"At {series.where}. " + (
        "Diamonds mark the first record after a lasting change."
        if changes
        else "No lasting change was found."
    )
    return {
        "kind": "lines",
        "title": f"History of {series.metric}",
        "reading": reading,
        "x": "record",
        "y": "seconds" if series.metric == TIME else "efficiency",
        "series": lines,
    }
