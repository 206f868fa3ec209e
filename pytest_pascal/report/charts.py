"""Charts as plain data, which page/charts.js draws and exports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.curve import curve
from pytest_pascal.model import Cell, Loop, RunKind
from pytest_pascal.prediction.outlook import outlook
from pytest_pascal.report.history import SHARES, Series, change_text
from pytest_pascal.report.regions import WHOLE
from pytest_pascal.report.summary import replayed_cells
from pytest_pascal.stats import Figure
from pytest_pascal.store.records import label
from pytest_pascal.store.trend import TIME
from pytest_pascal.verdicts.memory import peak_memory, peak_so_far

Chart = dict[str, Any]

MEGABYTE = 1e6
AT_LEAST = "at least"
INTERVALS = "Bars are 95% intervals; a point without one has too few runs for that."


def rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.5g}")


def interval(value: float | None) -> tuple[float | None, float | None]:
    """Gives the interval only where runs stand behind it, and not an assumed spread."""
    known = isinstance(value, Figure) and not value.rough and value.low < value.high
    return (rounded(value.low), rounded(value.high)) if known and isinstance(value, Figure) else (None, None)


def input_names(estimates: Estimates) -> list[str]:
    inputs = estimates.sweep.inputs
    return [text or ("no arguments" if len(inputs) > 1 else "") for text in inputs]


def count_name(estimates: Estimates) -> str:
    if not estimates.sweep.mpi:
        return "cores" if estimates.sweep.foreign else "threads"
    return "ranks" if all(cell.threads == 1 for cell in estimates.cells) else "ranks x threads"


def _series(name: str, x: Sequence[object], y: Sequence[float], style: str = "line", **more: object) -> Chart:
    series: Chart = {"name": name, "x": list(x), "y": [rounded(value) for value in y], "style": style, **more}
    ends = [interval(value) for value in y]
    if any(low is not None for low, _ in ends):
        series |= {"low": [low for low, _ in ends], "high": [high for _, high in ends]}
    return series


def _by_count(name: str, points: dict[Cell, float], style: str, colour: int) -> list[Chart]:
    cells = sorted(points, key=lambda cell: (cell.workers, cell))
    counts, values = [cell.workers for cell in cells], [points[cell] for cell in cells]
    return [_series(name, counts, values, style, colour=colour)] if cells else []


def _curves(estimates: Estimates, cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    """One for each input, by the words that tell it from the others."""
    if estimates.sweep.scaling == "weak":
        return {"": list(cells)}
    curves: dict[str, list[Cell]] = {}
    names = input_names(estimates)
    for cell in cells:
        twin = f" ({cell.input + 1})" if names.count(names[cell.input]) > 1 else ""
        curves.setdefault(f"input {names[cell.input]}{twin}" if len(names) > 1 else "", []).append(cell)
    return curves


def _named(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _speedups_of(estimates: Estimates, when: str, colours: dict[str, int]) -> list[Chart]:
    """`when` is empty for the commit under test."""
    timed = [cell for cell in estimates.cells if estimates.has_ratio(cell)]
    bounded, series = set(replayed_cells(estimates)), []
    for name, cells in _curves(estimates, sorted({*timed, *bounded})).items():
        colour = colours.setdefault(name, len(colours))
        speedups: dict[Cell, float] = {cell: estimates.speedup(cell) for cell in cells if cell in timed}
        basis = "estimated" if any(map(estimates.is_estimated, speedups)) else "measured"
        series += _by_count(_named(basis, name, when), speedups, "before" if when else "line", colour)
        bounds: dict[Cell, float] = {
            cell: float(bound) * estimates.growth(cell)
            for cell in cells
            if cell in bounded and (bound := estimates.structural_efficiency(cell))
        }
        bounds |= {estimates.baseline(cell): 1.0 for cell in bounds}
        style = "boundBefore" if when else "bound"
        series += _by_count(_named("upper bound", name, when), bounds, style, colour)
    return series


def speedups(estimates: Estimates, before: Estimates | None) -> list[Chart]:
    sweep, colours = estimates.sweep, dict[str, int]()
    series = _speedups_of(estimates, "", colours)
    if len({count for each in series for count in each["x"]}) < 2:
        return []
    fewest = min(each["x"][0] for each in series)
    if (found := curve(estimates)) and not all(point.replayed for point in found.points):
        colour = colours[next(iter(_curves(estimates, [found.cell])))]
        between = [point for point in found.points if not point.replayed]
        counts, values = [point.workers for point in between], [point.speedup / fewest for point in between]
        series.append(_series("upper bound, from other counts", counts, values, "inferred", colour=colour))
    if ahead := outlook(estimates):
        colour = colours[next(iter(_curves(estimates, [ahead.cell])))]
        counts = [each.cell.workers for each in ahead.curve]
        predicted = [each.efficiency.scaled(each.cell.workers / fewest) for each in ahead.curve]
        series.append(_series("predicted", counts, predicted, "predicted", colour=colour))
    if before and before.cells and before.cells[0].workers == fewest:  # else its speedups mean another thing
        series += _speedups_of(before, f"at {sweep.reference_name}", colours)
    counts = sorted({count for each in series for count in each["x"]})
    series.append(_series("ideal", counts, [count / fewest for count in counts], "guide"))
    if limits := {count: lowest for count, lowest in sweep.limits.items() if lowest}:
        needed = [lowest * count / fewest for count, lowest in limits.items()]
        series.append(_series("threshold", list(limits), needed, "limit"))
    reading = f"The nearer a curve stays to the ideal line, the better. {INTERVALS}"
    if any(each["style"] == "bound" for each in series):
        reading += " The upper bound is what the sharing of the work allows, given a core for every thread."
    if ahead:
        reading += (
            f" The prediction adds what working together costs on {ahead.target}; its bars are its range."
        )
        reading += f" It is optimistic: {ahead.why_optimistic}." if ahead.why_optimistic else ""
    chart = _lines("Speedup", reading, count_name(estimates), "speedup", series)
    cores = sweep.hardware.cores if 0 < sweep.hardware.cores < counts[-1] and not sweep.mpi else None
    return [chart | {"counts": True, "cores": cores, "proportional": True, "wide": True}]


def _lines(title: str, reading: str, x: str, y: str, series: list[Chart]) -> Chart:
    return {"kind": "lines", "title": title, "reading": reading, "x": x, "y": y, "series": series}


def memory(estimates: Estimates, before: Estimates | None) -> list[Chart]:
    """Charts the memory that the table shows. Runs that were cut short get a line of their own."""
    series, colours = [], dict[str, int]()
    for side in filter(None, (estimates, before)):
        when = "" if side is estimates else f"at {estimates.sweep.reference_name}"
        for name, cells in _curves(side, side.cells).items():
            colour = colours.setdefault(name, len(colours))
            whole: dict[Cell, float] = {
                cell: peak.scaled(1 / MEGABYTE) for cell in cells if (peak := peak_memory(side, cell))
            }
            cut: dict[Cell, float] = {
                cell: peak.scaled(1 / MEGABYTE)
                for cell in cells
                if cell not in whole and (peak := peak_so_far(side, cell))
            }
            series += _by_count(_named(name, when) or "now", whole, "before" if when else "line", colour)
            series += _by_count(_named(AT_LEAST, name, when), cut, "boundBefore" if when else "bound", colour)
    reading = "The most that all of the program's processes held."
    if any(each["name"].startswith(AT_LEAST) for each in series):
        reading += " Where runs were cut short, a full one may take more."
    chart = _lines("Peak memory", reading, count_name(estimates), "memory (MB)", series)
    return [chart | {"counts": True, "region": WHOLE}] if series else []


def iteration_costs(estimates: Estimates) -> list[Chart]:
    """At the baseline of the last input that was verified, or else of the last."""
    bases = [cell for cell in estimates.cells if estimates.is_baseline(cell)]
    cell = max(bases, key=lambda cell: (bool(estimates.runs(cell, RunKind.FULL)), cell.input), default=None)
    charts = []
    for loop in estimates.runs(cell)[0].loops if cell else []:
        assert cell
        kinds: dict[str, list[Loop]] = {
            "full run": estimates.loops(cell, loop, RunKind.FULL)[:1],
            "iterations that ran": [loop],
        }
        series = [
            _series(name, own.index, [cost * 1e3 for cost in own.cost], "dots" if own is loop else "guide")
            for name, loops in kinds.items()
            for own in loops
        ]
        reading = (
            f"At {estimates.sweep.describe(cell)}. The dots are the iterations that ran ({loop.ran} "
            f"of {loop.length}); neighbours are averaged where there are many."
        )
        chart = _lines("Cost of each iteration", reading, "iteration", "time (ms)", series)
        charts.append(chart | {"region": loop.name, "xMost": loop.length, "wide": True})
    return charts


def history(series: Series) -> Chart:
    numbers = range(1, len(series.records) + 1)
    names = [label(record) for record in series.records]
    lines = [_series(series.metric, numbers, series.values, names=names)]
    if changes := [change.position for change in series.changes]:
        values = [float(series.values[at]) for at in changes]
        marked = [names[at] for at in changes]
        lines.append(_series("change point", [at + 1 for at in changes], values, "change", names=marked))
    reading = f"At {series.where}. " + (
        f"The last change point is at {change_text(series, series.changes[-1])}."
        if changes
        else "No lasting change was found."
    )
    count, _, given = series.where.partition(", input ")
    unit = (
        "efficiency" if series.metric in SHARES else "time (s)" if series.metric == TIME else "memory (bytes)"
    )
    return _lines(f"History of {series.metric}", reading, "record", unit, lines) | {
        "names": names,
        "about": {"count": count, "input": given},
    }
