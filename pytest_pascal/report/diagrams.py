"""The PaScal Viewer's diagrams: a row for each count, ascending, and a column for each input."""

from __future__ import annotations

import math
from statistics import median

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Keys
from pytest_pascal.model import PROGRAM, Cell
from pytest_pascal.stats import SHORTEST, Figure

Matrix = list[list[float | None]]
DIAGRAMS = ("efficiency", "scalability", "strong", "weak")
HOW_TO_READ = {
    "time": "The time of a full run: the median of the repetitions.",
    "efficiency": "Speedup over cores: 1 uses every core fully, and 0.5 wastes half of them.",
    "scalability": (
        "Efficiency gained over the first input at the same count: positive means larger inputs help."
    ),
    "strong": "Efficiency gained over the fewest cores on the same input: near 0 is good, negative is lost.",
    "weak": "Efficiency gained as cores and input grow together, along the diagonal: 0 or more keeps pace.",
}


def counts(estimates: Estimates) -> list[tuple[int, int]]:
    """Gives the ranks and threads of each row."""
    return sorted(
        {(cell.ranks, cell.threads) for cell in estimates.cells}, key=lambda pair: (pair[0] * pair[1], pair)
    )


def count_label(estimates: Estimates, ranks: int, threads: int) -> str:
    hybrid = estimates.sweep.mpi and any(cell.threads > 1 for cell in estimates.cells)
    return f"{ranks}x{threads}" if hybrid else str(ranks * threads)


def grid(estimates: Estimates) -> list[list[Cell]]:
    columns = range(len(estimates.sweep.inputs))
    return [[Cell(column, *count) for column in columns] for count in counts(estimates)]


def telling(estimates: Estimates) -> tuple[str, ...]:
    """Gives the diagrams that say something. With one input, two of them compare each cell with itself."""
    if not estimates.sweep.counted or len(counts(estimates)) < 2:
        return ()
    if len({cell.input for cell in estimates.cells}) < 2:
        return ("efficiency", "strong")
    return ("efficiency", "weak") if estimates.sweep.scaling == "weak" else DIAGRAMS


def region_keys(estimates: Estimates) -> dict[str, Keys]:
    return {PROGRAM: (PROGRAM,)} | {dotted: (key,) for key, dotted in estimates.ids.items()}


def _less(value: float | None, other: float | None) -> float | None:
    if value is None or other is None:
        return None
    if value is other or not isinstance(value, Figure) or not isinstance(other, Figure):
        return value - other
    below, above = (
        math.hypot(value - value.low, other.high - other),
        math.hypot(value.high - value, other - other.low),
    )
    return Figure(value - other, value - other - below, value - other + above, value.rough or other.rough)


def diagrams(estimates: Estimates, keys: Keys, intervals: bool = False) -> dict[str, Matrix]:
    """`intervals`: values are Figures, where there are repetitions to tell an interval from."""
    cells = grid(estimates)
    medians = {
        cell: median(values.values())
        for row in cells
        for cell in row
        if (values := estimates.seconds(cell, keys))
    }

    def repeated(cell: Cell) -> bool:
        return intervals and len(estimates.seconds(cell, keys)) > 1

    def efficiency_at(cell: Cell) -> float | None:
        base, seconds = medians.get(estimates.baseline(cell)), medians.get(cell)
        if not (estimates.sweep.counted and base and seconds):
            return None
        if repeated(cell):
            return estimates.efficiency(cell, keys)
        if estimates.by_medians:  # This is far quicker, and such a file can have 200,000 cells.
            return base / max(seconds, SHORTEST) / estimates.ideal(cell)
        return float(estimates.efficiency(cell, keys))

    efficiency = [[efficiency_at(cell) for cell in row] for row in cells]
    rows = [list(enumerate(row)) for row in efficiency]
    return {
        "time": [
            [estimates.time(cell, keys) if repeated(cell) else medians.get(cell) for cell in row]
            for row in cells
        ],
        "efficiency": efficiency,
        "scalability": [[_less(value, row[0]) for value in row] for row in efficiency],
        "strong": [[_less(value, efficiency[0][c]) for c, value in row] for row in rows],
        "weak": [
            [_less(value, efficiency[r - min(r, c)][c - min(r, c)]) for c, value in row]
            for r, row in enumerate(rows)
        ],
    }
