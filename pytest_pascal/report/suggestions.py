"""Thresholds that a test would meet, with room for the noise that its runs showed."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.self_check import disagreement, is_above_its_bound
from pytest_pascal.model import Cell, Sweep
from pytest_pascal.report import summary
from pytest_pascal.stats import Figure
from pytest_pascal.verdicts.memory import peak_memory, shown_size

STEP = 0.05  # thresholds are round numbers, since nobody means 0.73
# A pass needs a whole interval above the threshold. So the room is the interval's lower half twice: once for
# this record's error, and once for the next run's.
HALF_WIDTHS = 2
OTHER_DAY = 0.05  # what runs close in time cannot show of a shared machine
OTHER_REPLAY = 0.02
HIGHEST = 0.9  # an efficiency above 1 comes from one machine's caches
MORE_MEMORY = 1.25  # another allocator or version of a library
LITTLE_MEMORY = 50e6  # bytes: below it, the peak is mostly the runtime's
USEFUL_SHARE = 0.6  # of the figure: a threshold further below it would let most regressions through


def _below(figure: Figure, drift: float) -> float:
    least = min(figure, 1.0) * (figure.low / figure) ** HALF_WIDTHS - drift
    return min(round(math.floor(least / STEP + 1e-9) * STEP, 2), HIGHEST)


def _limits(figures: dict[Cell, Figure], drift: float) -> dict[int, tuple[float, Cell]]:
    """Suggests thresholds. A threshold holds for every input, so the worst one sets it."""
    lowest: dict[int, tuple[float, Cell]] = {}
    for cell, figure in figures.items():
        own = _below(figure, drift), cell
        lowest[cell.workers] = min(lowest.get(cell.workers, own), own)
    return dict(sorted(lowest.items()))


def _kinds(estimates: Estimates) -> Iterator[tuple[str, str, dict[Cell, Figure], float]]:
    sweep = estimates.sweep
    unfit = {*sweep.unjudged, *sweep.crowded}  # their figures are the machine's
    timed = [
        cell
        for cell in estimates.cells
        if estimates.has_ratio(cell) and not estimates.is_baseline(cell) and cell.workers not in unfit
    ]
    yield "min_efficiency", "efficiency", {cell: estimates.efficiency(cell) for cell in timed}, OTHER_DAY
    asked = {*estimates.cells, *(verdict.cell for verdict in sweep.verdicts)}  # not each point of the curve
    bounds = {
        cell: estimates.structural_efficiency(cell)
        for cell in summary.replayed_cells(estimates)
        if (cell in asked or cell.workers in sweep.predict) and not disagreement(estimates, cell)
    }
    known = {cell: bound for cell, bound in bounds.items() if bound}
    yield "min_structural_efficiency", "upper bound", known, OTHER_REPLAY


def _memory(estimates: Estimates) -> tuple[list[str], list[str]]:
    """Gives the comment and the keyword. It is by count, since a larger machine runs more threads."""
    peaks: dict[int, Figure] = {}
    for cell in estimates.cells:
        if peak := peak_memory(estimates, cell):
            peaks[cell.workers] = max(peak, peaks.get(cell.workers, peak))
    if not peaks or max(peaks.values()) < LITTLE_MEMORY:
        return [], []
    limits = (f'{count}: "{math.ceil(peak.high * MORE_MEMORY / 1e6)} MB"' for count, peak in peaks.items())
    return [f"#   peak memory {shown_size(max(peaks.values()))}"], [f"max_memory={{{', '.join(limits)}}}"]


def suggestion(sweep: Sweep) -> list[str]:
    """Comments with the evidence, and then the marker if there is one."""
    lines, keywords = [f"# {sweep.name}"], []
    if sweep.outcome == "error":
        return [*lines, f"#   No suggestion: {summary.deciding(sweep)[0].message}"]
    estimates = Estimates(sweep)
    for keyword, name, figures, drift in _kinds(estimates):
        chosen = {}
        for workers, (limit, cell) in _limits(figures, drift).items():
            figure = figures[cell]
            text = f"#   {name} {figure.shown()} at {sweep.describe(cell)}"
            if name == "efficiency" and (figure > 1 + OTHER_DAY or is_above_its_bound(estimates, cell)):
                text += ": more than its threads can give, so the baseline was slow. Measure it again"
            elif limit >= STEP and limit >= USEFUL_SHARE * (min(figure, 1.0) - drift - STEP):
                chosen[workers] = limit
            elif figure < drift + 2 * STEP:
                text += ": too low for any threshold"
            else:
                text += ": too uncertain for a threshold. Save a record with --pascal-repetitions=12"
            lines.append(text)
        keywords += [f"{keyword}={chosen}"] if chosen else []
    if len(lines) == 1:
        lines.append("#   No suggestion: it has no parallel count that this machine could judge.")
    comment, keyword_of_memory = _memory(estimates)
    lines, keywords = lines + comment, keywords + keyword_of_memory
    lines += [f"#   warning: {warning}" for warning in sweep.warnings]
    return [*lines, *([f"@pytest.mark.pascal({', '.join(keywords)})"] if keywords else [])]
